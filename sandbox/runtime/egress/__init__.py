"""The only ways out of a sandbox: a proxy for allowed hosts, and a gateway that adds keys."""
