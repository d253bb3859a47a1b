// Sends fetch, http and https through the sandbox's proxy, in versions of Node that lack NODE_USE_ENV_PROXY.
"use strict";

function useProxy(proxy, directHosts) {
  const http = require("http");
  const https = require("https");
  const net = require("net");
  const tls = require("tls");

  // Calls back with a socket to the host, wrapped in TLS if there are options for it.
  function connect(host, port, tlsOptions, done) {
    const finish = (socket) => done(null, tlsOptions ? tls.connect({ ...tlsOptions, host, socket }) : socket);
    if (directHosts.includes(host)) return finish(net.connect(port, host));
    const path = net.isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
    http
      .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, agent: new http.Agent() })
      .on("connect", (response, socket, head) => {
        if (response.statusCode !== 200) {
          socket.destroy();
          return done(new Error(`${response.statusCode} ${response.statusMessage}`));
        }
        if (head.length) socket.unshift(head);
        finish(socket);
      })
      .on("error", done)
      .end();
  }

  for (const agent of [http.globalAgent, https.globalAgent]) {
    const direct = agent.createConnection;
    agent.createConnection = function (options, done) {
      if (options.socketPath || directHosts.includes(options.host)) return direct.call(this, options, done);
      connect(options.host, options.port, agent === https.globalAgent && options, done);
    };
  }

  const builtInFetch = globalThis.fetch;
  if (!builtInFetch) return;
  const installed = Symbol.for("undici.globalDispatcher.1");
  let ready = false;
  globalThis.fetch = function fetch(...args) {
    if (!ready) {
      ready = true;
      // Node loads its HTTP client on first use, and exposes the Agent class only through the default one.
      new Headers();
      const Agent = globalThis[installed].constructor;
      if (Agent.name === "Agent") globalThis[installed] = new Agent({ connect: connectForFetch });
    }
    return builtInFetch(...args);
  };

  function connectForFetch({ hostname, port, protocol }, done) {
    const host = hostname.replace(/^\[|\]$/g, "");
    const secure = protocol === "https:";
    connect(host, port || (secure ? 443 : 80), secure && { servername: net.isIP(host) ? undefined : host }, done);
  }
}

if (process.env.https_proxy && !process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  useProxy(new URL(process.env.https_proxy), (process.env.no_proxy || "").split(","));
}
