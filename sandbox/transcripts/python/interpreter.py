"""Follow Python code over its syntax tree, with the constants that it works out along the way.

Where a condition cannot be decided, both ways are followed. Nothing of the agent's is ever executed.
"""

import ast
import posixpath
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sandbox.evidence.calls import UNKNOWN
from sandbox.parsing import quiet_parser
from sandbox.transcripts.python import library, name_tests, operations
from sandbox.transcripts.python.arguments import Parser
from sandbox.transcripts.python.expressions import YIELDED, Evaluator
from sandbox.transcripts.python.library import Invocation
from sandbox.transcripts.python.values import (
    File,
    Function,
    Method,
    Name,
    Namespace,
    PathValue,
    PythonProcess,
    Scope,
    as_text,
    is_known,
    items,
    truth,
)
from sandbox.transcripts.trace import CHARS_PER_STEP, MAX_ITEMS, Jump

_MAX_CALL_DEPTH = 12
_IMPORTERS = ("__import__", "importlib.import_module", "importlib.util.find_spec", "runpy.run_module")
_DYNAMIC = ("exec", "eval", "runpy.run_path", *_IMPORTERS)
_UNKNOWN_NAME = "_unknown_"


class Python(Evaluator):
    """One Python process. A notebook keeps one for all of its cells."""

    def __init__(self, process: PythonProcess) -> None:
        super().__init__(process)
        self._main: Scope = ChainMap({"__name__": "__main__"})
        self._modules: dict[str, Namespace] = {}
        self._calls: list[tuple[ast.AST, list[Any]]] = []
        """Each function in progress, and what it may return."""

    def run(self, code: str, file: str = UNKNOWN, scope: Scope | None = None) -> None:
        """Follow a program."""
        scope = self._main if scope is None else scope
        scope.setdefault("__file__", self.trace.resolve(file, self.process.cwd))
        self.trace.step(len(code) // CHARS_PER_STEP)
        try:
            with quiet_parser():
                tree = ast.parse(code.replace(UNKNOWN, _UNKNOWN_NAME))
        except (SyntaxError, ValueError, MemoryError):
            self.trace.warn("some of it does not parse as Python")
            return
        for node in ast.walk(tree) if UNKNOWN in code else ():
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node.value = node.value.replace(_UNKNOWN_NAME, UNKNOWN)
        with self.trace.branch(doubted=False):
            self._block(tree.body, scope)

    def _block(self, nodes: list[ast.stmt], scope: Scope) -> None:
        for node in nodes:
            self.trace.step()
            if not self._bind_names(node, scope) and not self._control(node, scope):
                self._simple(node, scope)

    def _bind_names(self, node: ast.stmt, scope: Scope) -> bool:
        match node:
            case ast.Assign(targets=targets, value=expression):
                value = self.evaluate(expression, scope)
                for target in targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign(target=target, value=expression):
                self.assign(target, self.evaluate(expression, scope), scope)
            case ast.AugAssign(target=target, op=op, value=expression):
                self.assign(target, self.evaluate(ast.BinOp(target, op, expression), scope), scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                scope[node.name] = Function(node, scope)
                if node.decorator_list:  # which may call it
                    self._call_back(scope[node.name])
            case ast.ClassDef():
                inner = scope.new_child()
                self._block(node.body, inner)
                scope[node.name] = Namespace(ChainMap(inner.maps[0]), is_class=True)
            case ast.Import() | ast.ImportFrom():
                self._import_statement(node, scope)
            case _:
                return False
        return True

    def _control(self, node: ast.stmt, scope: Scope) -> bool:
        match node:
            case ast.If():
                self._if(node, scope)
            case ast.For() | ast.AsyncFor():
                self._loop(node, self._each(node, scope), scope)
            case ast.While():
                with self.trace.branch():
                    self._loop(node, self._while(node, scope), scope)
            case ast.With() | ast.AsyncWith():
                for item in node.items:
                    self.assign(item.optional_vars, self.evaluate(item.context_expr, scope), scope)
                self._block(node.body, scope)
            case ast.Try() | ast.TryStar():
                for body in (node.body, *(handler.body for handler in node.handlers), node.orelse, node.finalbody):
                    with self.trace.branch():
                        self._block(body, scope)
            case ast.Match():
                self.evaluate(node.subject, scope)
                for case in node.cases:
                    with self.trace.branch():
                        self._block(case.body, scope)
            case _:
                return False
        return True

    def _simple(self, node: ast.stmt, scope: Scope) -> None:
        values = [self.evaluate(child, scope) for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        if isinstance(node, ast.Return) and self._calls:
            self._calls[-1][1].extend(values)
        if isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
            raise Jump(type(node).__name__.lower())

    def _if(self, node: ast.If, scope: Scope) -> None:
        with name_tests.negated(self.trace.searches, isinstance(node.body[0], ast.Continue)):
            holds = truth(self.evaluate(node.test, scope))
        if holds is not None:
            self._block(node.body if holds else node.orelse, scope)
            return
        for body in (node.body, node.orelse):
            with self.trace.branch():
                self._block(body, scope)

    def _each(self, node: ast.For | ast.AsyncFor, scope: Scope) -> Iterator[None]:
        for value in self.turns(self.evaluate(node.iter, scope)):
            self.assign(node.target, value, scope)
            yield

    def _while(self, node: ast.While, scope: Scope) -> Iterator[None]:
        """A counter is followed to its end, and any other condition for one turn."""
        for _ in self.trace.turns(range(MAX_ITEMS + 1)):
            holds = truth(self.evaluate(node.test, scope))
            if holds is not False:
                yield
            if not holds or not isinstance(node.test, ast.Compare):
                return

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, turns: Iterator[None], scope: Scope) -> None:
        for _ in turns:
            try:
                self._block(node.body, scope)
            except Jump as jump:
                if jump.kind == "break":
                    return
                if jump.kind != "continue":
                    raise
        self._block(node.orelse, scope)

    def _import_statement(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module, top = self._import(alias.name), alias.name.partition(".")[0]
                scope[alias.asname or top] = module if alias.asname or top == alias.name else Name(top)
                continue
            module = self._import(node.module or "")
            if isinstance(module, Name) and alias.name == "*":
                self.starred.append(module.dotted)
            elif isinstance(module, Name):
                self._import(f"{module.dotted}.{alias.name}")
            elif alias.name == "*":
                scope.update(module.attributes)
            scope[alias.asname or alias.name] = self.attribute(module, alias.name)

    def _import(self, dotted: str) -> Name | Namespace:
        """Note where a module is looked for, and follow it if the agent wrote it."""
        folders = self.process.path[:16]
        paths = [posixpath.join(as_text(folder), dotted.replace(".", "/") + ".py") for folder in folders]
        is_own = any(self.trace.text_of(path, self.process.cwd) != UNKNOWN for path in paths)
        for folder, path in zip(folders, paths, strict=True):
            if UNKNOWN in path:
                continue
            start = self.trace.listing(as_text(folder), self.process.cwd)
            self.trace.searches.add("module", start, dotted.replace(".", "/") + ".py", asked=f"import {dotted}")
            code, key = self.trace.text_of(path, self.process.cwd), self.trace.resolve(path, self.process.cwd)
            above, name = posixpath.split(path)
            is_passed = is_own and name not in self.trace.names(above, self.process.cwd)
            with self.trace.doubt():  # most imports find their module somewhere else
                self.trace.touch("read", path, self.process.cwd, guessed=is_passed, swept=is_passed)
                self.trace.touch("list", as_text(folder), self.process.cwd)
            if code != UNKNOWN:
                if key not in self._modules:
                    self._modules[key] = Namespace(ChainMap({"__name__": dotted}))
                    self.run(code, path, self._modules[key].attributes)
                return self._modules[key]
        return Name(dotted)

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any], scope: Scope) -> Any:
        """Follow a call of anything, and return its value."""
        if isinstance(function, Function):
            return self._call_function(function, args, kwargs)
        if isinstance(function, Namespace) and function.is_class:
            instance = Namespace(function.attributes.new_child())
            self.call(self.attribute(instance, "__init__"), args, kwargs, scope)
            return instance
        self._call_backs(function, args, kwargs, scope)
        name_tests.note_call(self.trace.searches, function, args)
        invocation = Invocation(self.process, args, kwargs)
        if isinstance(function, Method):
            return self._call_method(function, invocation)
        if not isinstance(function, Name):
            return UNKNOWN
        if function.dotted in _DYNAMIC:
            return self._run_dynamic(function.dotted, as_text(args[0]), scope)
        if function.dotted == "getattr" and is_known(args[1]):
            return self.attribute(args[0], as_text(args[1]))
        if function.dotted == "compile":
            return args[0]
        handler = library.FUNCTIONS.get(function.dotted)
        return handler(invocation) if handler else library.call_by_name(invocation, function.dotted)

    def _call_method(self, method: Method, call: Invocation) -> Any:
        owner, name = method.owner, method.name
        if isinstance(owner, PathValue) and name in library.PATH_METHODS:
            return library.PATH_METHODS[name](replace(call, args=[owner, *call.args]))
        if isinstance(owner, Parser) and name == "add_argument":
            owner.add(call.args, call.kwargs)
        elif isinstance(owner, Parser) and name == "parse_args":
            return owner.parse(items(call.args[0]) if call.args else self.process.argv[1:])
        elif isinstance(owner, File):
            return library.file_method(call, owner, name)
        if isinstance(owner, list | dict):
            return operations.container_method(owner, name, call.args)
        if isinstance(owner, str | bytes) and owner != UNKNOWN:
            return operations.string_method(owner, name, call.args, call.kwargs)
        return library.call_by_name(call, name) if name != "parse" else UNKNOWN

    def _run_dynamic(self, how: str, text: str, scope: Scope) -> Any:
        if how in _IMPORTERS:
            return self._import(text)
        file = text if how == "runpy.run_path" else UNKNOWN
        code = text if file == UNKNOWN else self.trace.read(file, self.process.cwd, "run")
        if code == UNKNOWN:
            self.trace.warn("it runs Python code that is not in the transcript")
        else:
            with self.trace.within(how):
                self.run(code, file, scope)
        return UNKNOWN

    def _call_backs(self, function: Any, args: list[Any], kwargs: dict[str, Any], scope: Scope) -> None:
        """Follow the functions that are handed to a library, as in `map(f, paths)` or `Thread(target=f)`."""
        name = function.name if isinstance(function, Method) else getattr(function, "dotted", "")
        if name.endswith("map") and len(args) > 1:
            for value in self.turns(args[1]):
                self.call(args[0], [value], {}, scope)
        elif name in ("submit", "asyncio.to_thread", "functools.partial") and args:
            self.call(args[0], args[1:], {}, scope)
        elif "target" in kwargs:
            self.call(kwargs["target"], items(kwargs.get("args")), {}, scope)
        else:
            if name == "filter" and len(args) == 2:
                for value in self.turns(args[1]):
                    self.call(args[0], [value], {}, scope)
            for value in (*args, *kwargs.values()):
                if isinstance(value, Function):
                    self._call_back(value)

    def _call_back(self, function: Function) -> None:
        with self.trace.branch():
            self._call_function(function, [], {})

    def _call_function(self, function: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
        node = function.node
        if len(self._calls) > _MAX_CALL_DEPTH:
            self.trace.skip_code()
        if len(self._calls) > _MAX_CALL_DEPTH or any(node is called for called, _ in self._calls):
            return UNKNOWN
        scope = function.scope.new_child(self._parameters(function, [*function.bound, *args], kwargs))
        returned: list[Any] = []
        self._calls.append((node, returned))
        try:
            if isinstance(node, ast.Lambda):
                return self.evaluate(node.body, scope)
            self._block(node.body, scope)
        except Jump as jump:
            if jump.kind == "exit":
                raise
        finally:
            self._calls.pop()
        if YIELDED in scope.maps[0]:
            return scope[YIELDED]
        values = [value for value in returned if value is not None]
        # Of several returns that may have been taken, a constant such as True would decide too much.
        return values[-1] if len(returned) == len(values) == 1 or (values and values[-1] not in (0, 1)) else UNKNOWN

    def _parameters(self, function: Function, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        spec = function.node.args
        names = [arg.arg for arg in spec.posonlyargs + spec.args]
        keywords = [arg.arg for arg in spec.kwonlyargs]
        defaults = [*zip(names[::-1], spec.defaults[::-1], strict=False), *zip(keywords, spec.kw_defaults, strict=True)]
        values: dict[str, Any] = dict.fromkeys(names + keywords, UNKNOWN)
        values |= {name: self.evaluate(default, function.scope) for name, default in defaults}
        values |= dict(zip(names, args, strict=False)) | kwargs
        if spec.vararg:
            values[spec.vararg.arg] = args[len(names) :]
        if spec.kwarg:
            values[spec.kwarg.arg] = kwargs
        return values
