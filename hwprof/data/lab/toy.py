"""Toy: a guest language for `hwprof lab hybrid`. Copy this file and change it.

Toy looks like Python, and has functions, 64-bit integers, one array called `memory`, if, while
and print. `interpret` is compiled, so it keeps to the subset in docs/lab-hybrid.md. The front
end below it is ordinary Python.
"""

import ast

from hwprof.lab.annotations import Program, can_enter_jit, guest_branch, jit_merge_point, new_frame

CONST, LOAD, STORE, JUMP, JUMP_IF_FALSE, LOOP, CALL, RETURN, POP, DUP, READ, WRITE = range(12)
PRINT, ADD, SUB, MUL, DIV, MOD, AND, OR, XOR, SHL, SHR, LT, LE, EQ, NE, GT, GE = range(12, 29)

memory = [0] * 65536


def interpret(code: list[int], pc: int, arguments: list[int]) -> int:
    """Run one call. A function starts with the size of its frame and its number of locals."""
    frame = new_frame(arguments, code[pc])
    sp = code[pc + 1]
    pc += 2
    while True:
        jit_merge_point(pc, sp)
        op = code[pc]
        pc += 1
        if op == CONST:
            frame[sp] = code[pc]
            sp += 1
            pc += 1
        elif op == LOAD:
            frame[sp] = frame[code[pc]]
            sp += 1
            pc += 1
        elif op == STORE:
            sp -= 1
            frame[code[pc]] = frame[sp]
            pc += 1
        elif op == JUMP:
            pc = code[pc]
        elif op == JUMP_IF_FALSE:
            sp -= 1
            pc = pc + 1 if guest_branch(frame[sp]) else code[pc]
        elif op == LOOP:
            pc = code[pc]
            can_enter_jit()
        elif op == CALL:
            count = code[pc + 1]
            sp -= count
            frame[sp] = interpret(code, code[pc], frame[sp : sp + count])
            sp += 1
            pc += 2
        elif op == RETURN:
            return frame[sp - 1]
        elif op == POP:
            sp -= 1
        elif op == DUP:
            frame[sp] = frame[sp - 1]
            sp += 1
        elif op == READ:
            frame[sp - 1] = memory[frame[sp - 1]]
        elif op == WRITE:
            sp -= 2
            memory[frame[sp + 1]] = frame[sp]
        elif op == PRINT:
            sp -= 1
            print(frame[sp])
        elif op == ADD:
            sp -= 1
            frame[sp - 1] += frame[sp]
        elif op == SUB:
            sp -= 1
            frame[sp - 1] -= frame[sp]
        elif op == MUL:
            sp -= 1
            frame[sp - 1] *= frame[sp]
        elif op == DIV:
            sp -= 1
            frame[sp - 1] //= frame[sp]
        elif op == MOD:
            sp -= 1
            frame[sp - 1] %= frame[sp]
        elif op == AND:
            sp -= 1
            frame[sp - 1] &= frame[sp]
        elif op == OR:
            sp -= 1
            frame[sp - 1] |= frame[sp]
        elif op == XOR:
            sp -= 1
            frame[sp - 1] ^= frame[sp]
        elif op == SHL:
            sp -= 1
            frame[sp - 1] <<= frame[sp]
        elif op == SHR:
            sp -= 1
            frame[sp - 1] >>= frame[sp]
        elif op == LT:
            sp -= 1
            frame[sp - 1] = int(frame[sp - 1] < frame[sp])
        elif op == LE:
            sp -= 1
            frame[sp - 1] = int(frame[sp - 1] <= frame[sp])
        elif op == EQ:
            sp -= 1
            frame[sp - 1] = int(frame[sp - 1] == frame[sp])
        elif op == NE:
            sp -= 1
            frame[sp - 1] = int(frame[sp - 1] != frame[sp])
        elif op == GT:
            sp -= 1
            frame[sp - 1] = int(frame[sp - 1] > frame[sp])
        elif op == GE:
            sp -= 1
            frame[sp - 1] = int(frame[sp - 1] >= frame[sp])
        else:
            raise RuntimeError("unknown opcode")


OPERATORS: dict[type[ast.AST], int] = {
    ast.Add: ADD,
    ast.Sub: SUB,
    ast.Mult: MUL,
    ast.FloorDiv: DIV,
    ast.Mod: MOD,
    ast.BitAnd: AND,
    ast.BitOr: OR,
    ast.BitXor: XOR,
    ast.LShift: SHL,
    ast.RShift: SHR,
    ast.Lt: LT,
    ast.LtE: LE,
    ast.Eq: EQ,
    ast.NotEq: NE,
    ast.Gt: GT,
    ast.GtE: GE,
}


def compile_program(source: str, arguments: list[int]) -> Program:
    """A SyntaxError from here is shown as a fault in the guest program."""
    functions = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef):
            functions[node.name] = node
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            raise error(node, "only functions go at the top level. Move this into main.")
    if "main" not in functions:
        raise SyntaxError("there is no function main. Add one, where the run starts.")
    compiler = Compiler(functions)
    addresses = {name: compiler.function(node) for name, node in functions.items()}
    for at, name in compiler.calls:
        compiler.code[at] = addresses[name]
    return Program(compiler.code, addresses, with_defaults(functions["main"], arguments))


def with_defaults(main: ast.FunctionDef, given: list[int]) -> list[int]:
    missing, defaults = main.args.args[len(given) :], main.args.defaults
    if len(given) > len(main.args.args) or len(missing) > len(defaults):
        raise error(main, f"main takes ({ast.unparse(main.args)}). Give those after the file.")
    values = list(given)
    for node in defaults[len(defaults) - len(missing) :]:
        if not (isinstance(node, ast.Constant) and isinstance(node.value, int)):
            raise error(node, "this default is not a plain integer. Write it out.")
        values.append(node.value)
    return values


def error(node: ast.stmt | ast.expr, message: str) -> SyntaxError:
    return SyntaxError(message, (None, node.lineno, None, None))


def not_toy(node: ast.stmt | ast.expr) -> SyntaxError:
    text = ast.unparse(node).partition("\n")[0][:60]
    return error(node, f"Toy has no {text!r}. Use integers, if, while, memory[i] and calls.")


class Compiler:
    def __init__(self, functions: dict[str, ast.FunctionDef]) -> None:
        self.functions = functions
        self.code: list[int] = []
        self.calls: list[tuple[int, str]] = []  # addresses to fill in
        self.loops: list[tuple[int, list[int]]] = []  # each open loop's head and exits
        self.slots: dict[str, int] = {}
        self.depth = self.deepest = 0

    def emit(self, *words: int, pushes: int = 0) -> int:
        """Returns the address of the last word, for `land`."""
        self.code += words
        self.depth += pushes
        self.deepest = max(self.deepest, self.depth)
        return len(self.code) - 1

    def land(self, *jumps: int) -> None:
        for at in jumps:
            self.code[at] = len(self.code)

    def function(self, node: ast.FunctionDef) -> int:
        names = [parameter.arg for parameter in node.args.args]
        names += [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and is_stored(n)]
        self.slots = {name: slot for slot, name in enumerate(dict.fromkeys(names))}
        self.depth = self.deepest = len(self.slots)
        address = self.emit(0, len(self.slots)) - 1
        self.block([*node.body, ast.Return(None)])
        self.code[address] = self.deepest
        return address

    def block(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target], value):
                self.assign(target, value)
            case ast.AugAssign(ast.Subscript(ast.Name("memory"), index), op, value) if (
                type(op) in OPERATORS
            ):
                self.update_memory(index, OPERATORS[type(op)], value)
            case ast.AugAssign(target, op, value):
                self.assign(target, ast.copy_location(ast.BinOp(target, op, value), node))
            case ast.If(test, body, otherwise):
                skip = self.jump_if_false(test)
                self.block(body)
                ends = [self.emit(JUMP, 0)] if otherwise else []
                self.land(skip)
                self.block(otherwise)
                self.land(*ends)
            case ast.While(test, body, []):
                head = self.emit(LOOP, len(self.code) + 2) + 1
                self.loops.append((head, [self.jump_if_false(test)]))
                self.block(body)
                self.emit(LOOP, head)
                self.land(*self.loops.pop()[1])
            case ast.Break() if self.loops:
                self.loops[-1][1].append(self.emit(JUMP, 0))
            case ast.Continue() if self.loops:
                self.emit(LOOP, self.loops[-1][0])
            case ast.Return(returned):
                self.expression(returned or ast.Constant(0))
                self.emit(RETURN, pushes=-1)
            case ast.Expr(ast.Call(ast.Name("print"), [value], [])):
                self.expression(value)
                self.emit(PRINT, pushes=-1)
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.expression(value)
                self.emit(POP, pushes=-1)
            case _:
                raise not_toy(node)

    def jump_if_false(self, test: ast.expr) -> int:
        self.expression(test)
        return self.emit(JUMP_IF_FALSE, 0, pushes=-1)

    def assign(self, target: ast.expr, value: ast.expr) -> None:
        self.expression(value)
        match target:
            case ast.Name(name):
                self.emit(STORE, self.slots[name], pushes=-1)
            case ast.Subscript(ast.Name("memory"), index):
                self.expression(index)
                self.emit(WRITE, pushes=-2)
            case _:
                raise not_toy(target)

    def update_memory(self, index: ast.expr, operator: int, value: ast.expr) -> None:
        """The index may call a function, so it is computed once and kept on the stack."""
        self.expression(index)
        self.emit(DUP, READ, pushes=1)
        self.expression(value)
        self.emit(operator, pushes=-1)
        self.emit(LOAD, self.depth - 2, pushes=1)
        self.emit(WRITE, POP, pushes=-3)

    def expression(self, node: ast.expr) -> None:
        match node:
            case ast.Constant(int(value)):
                self.emit(CONST, value, pushes=1)
            case ast.Name(name) if name in self.slots:
                self.emit(LOAD, self.slots[name], pushes=1)
            case ast.Call(ast.Name(name), arguments, []) if name in self.functions:
                if len(arguments) != (count := len(self.functions[name].args.args)):
                    raise error(node, f"{name} takes {count} arguments. Give them all.")
                self.apply(arguments, CALL, 0, count)
                self.calls.append((len(self.code) - 2, name))
            case ast.Name(name) | ast.Call(ast.Name(name)) if name != "print":
                raise error(node, f"{name} is not defined. Check its spelling.")
            case ast.Subscript(ast.Name("memory"), index):
                self.apply([index], READ)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in OPERATORS:
                self.apply([a, b], OPERATORS[type(op)])
            case ast.UnaryOp(ast.USub() | ast.Not() as unary, operand):
                self.apply([ast.Constant(0), operand], EQ if isinstance(unary, ast.Not) else SUB)
            case ast.BoolOp(op, [first, *others]):
                self.expression(first)
                self.land(*[self.short_circuit(op, other) for other in others])
            case _:
                raise not_toy(node)

    def apply(self, operands: list[ast.expr], *words: int) -> None:
        for operand in operands:
            self.expression(operand)
        self.emit(*words, pushes=1 - len(operands))

    def short_circuit(self, op: ast.boolop, right: ast.expr) -> int:
        self.emit(DUP, pushes=1)
        if isinstance(op, ast.Or):
            self.emit(CONST, 0, pushes=1)
            self.emit(EQ, pushes=-1)
        end = self.emit(JUMP_IF_FALSE, 0, pushes=-1)
        self.emit(POP, pushes=-1)
        self.expression(right)
        return end


def is_stored(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Store)
