"""Write a SIMD function in Python, and turn it into machine code for this CPU with llvmlite."""

from __future__ import annotations

import array
import ctypes
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import llvmlite.binding as llvm
import torch
from llvmlite import ir

INDEX, INT32, INT16 = ir.IntType(64), ir.IntType(32), ir.IntType(16)
FLOAT, POINTER = ir.FloatType(), ir.PointerType()
#: A tensor stands for its address, and None for no address.
Argument = torch.Tensor | int | None


@functools.cache
def host_lanes() -> int:
    """How many float32 values a vector register of this CPU holds."""
    features = llvm.get_host_cpu_features()
    return 16 if features.get("avx512f") else 8 if features.get("avx") else 4


class Value:
    """An index, a float or a vector of floats in the function being written. Operators emit code."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value

    def like(self, other: Value | float) -> Value:
        """`other`, as a constant of this value's type if it is a Python number."""
        if isinstance(other, Value):
            return other
        kind = self.ir.type
        constant = [float(other)] * kind.count if isinstance(kind, ir.VectorType) else other
        return Value(self.builder, ir.Constant(kind, constant))

    def _emit(self, for_index: str, for_float: str, other: Value | float) -> Value:
        operands = self.ir, self.like(other).ir
        if self.ir.type == INDEX:
            return Value(self.builder, getattr(self.builder, for_index)(*operands))
        # 'contract' allows fused multiply-adds and nothing else.
        return Value(self.builder, getattr(self.builder, for_float)(*operands, flags=["contract"]))

    def __add__(self, other: Value | float) -> Value:
        return self._emit("add", "fadd", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._emit("sub", "fsub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._emit("mul", "fmul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._emit("sdiv", "fdiv", other)

    def __mod__(self, other: Value | float) -> Value:
        return self._emit("srem", "frem", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__

    def __neg__(self) -> Value:
        return Value(self.builder, self.builder.fneg(self.ir))

    def _compare(self, relation: str, other: Value | float) -> Value:
        compare = self.builder.icmp_signed if self.ir.type == INDEX else self.builder.fcmp_ordered
        return Value(self.builder, compare(relation, self.ir, self.like(other).ir))

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare(">", other)

    def __and__(self, other: Value) -> Value:
        return Value(self.builder, self.builder.and_(self.ir, other.ir))

    def replace_where(self, condition: Value, other: Value | float) -> Value:
        return Value(self.builder, self.builder.select(condition.ir, self.like(other).ir, self.ir))

    # Both leave a NaN as it is.
    def at_least(self, bound: Value | float) -> Value:
        return self.replace_where(self < bound, bound)

    def at_most(self, bound: Value | float) -> Value:
        return self.replace_where(self > bound, bound)

    def _on_bits(self, operation: str, operand: int) -> Value:
        integers = ir.VectorType(INT32, self.ir.type.count)
        bits, operands = (
            self.builder.bitcast(self.ir, integers),
            ir.Constant(integers, [operand] * integers.count),
        )
        return Value(
            self.builder, self.builder.bitcast(getattr(self.builder, operation)(bits, operands), self.ir.type)
        )

    # The floats whose bit patterns are those of this vector, changed.
    def shift_bits_left(self, count: int) -> Value:
        return self._on_bits("shl", count)

    def shift_bits_right(self, count: int) -> Value:
        return self._on_bits("lshr", count)

    def add_to_bits(self, number: int) -> Value:
        return self._on_bits("add", number)

    def intrinsic(self, name: str) -> Value:
        """One of LLVM's functions from a vector to a vector, such as 'sqrt' or 'rint'."""
        kind = self.ir.type
        return Value(self.builder, _call(self.builder, f"llvm.{name}.v{kind.count}f32", kind, self.ir))

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """The picked lanes, of this vector's followed by `other`'s."""
        mask = ir.Constant(ir.VectorType(INT32, len(picks)), list(picks))
        return Value(self.builder, self.builder.shuffle_vector(self.ir, other.ir, mask))


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors. Each round exchanges blocks twice as large across the diagonal."""
    square, lanes = list(rows), len(rows)
    for size in (1 << power for power in range(lanes.bit_length() - 1)):
        low = [lane + lanes - size if lane & size else lane for lane in range(lanes)]
        high = [lane + size for lane in low]
        for first in (row for row in range(lanes) if not row & size):
            a, b = square[first], square[first + size]
            square[first], square[first + size] = a.shuffle(b, low), a.shuffle(b, high)
    return square


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(
        builder.module.globals.get(name) or ir.Function(builder.module, signature, name), arguments
    )


class Variable:
    """A value that changes in a loop. The optimiser keeps it in a register."""

    def __init__(self, start: Value) -> None:
        self.builder, self.type = start.builder, start.ir.type
        with self.builder.goto_entry_block():
            self.slot = self.builder.alloca(self.type)
        self.set(start)

    def get(self) -> Value:
        return Value(self.builder, self.builder.load(self.slot, typ=self.type))

    def set(self, value: Value) -> None:
        self.builder.store(value.ir, self.slot)

    def add(self, value: Value) -> None:
        self.set(self.get() + value)


def _like(value: ir.Value, element: ir.Type) -> ir.Type:
    """The type of as many elements as `value` has."""
    return ir.VectorType(element, value.type.count) if isinstance(value.type, ir.VectorType) else element


def _from_bfloat16(builder: ir.IRBuilder, halves: ir.Value) -> ir.Value:
    bits = builder.zext(halves, _like(halves, INT32))
    return builder.bitcast(builder.shl(bits, ir.Constant(bits.type, 16)), _like(halves, FLOAT))


def _to_bfloat16(builder: ir.IRBuilder, floats: ir.Value) -> ir.Value:
    """Rounds as PyTorch does: to the nearest, and ties to even."""
    bits = builder.bitcast(floats, _like(floats, INT32))
    one, sixteen, half, nan = (ir.Constant(bits.type, number) for number in (1, 16, 0x7FFF, 0x7FC0))
    is_odd = builder.and_(builder.lshr(bits, sixteen), one)
    rounded = builder.lshr(builder.add(builder.add(bits, half), is_odd), sixteen)
    rounded = builder.select(builder.fcmp_unordered("uno", floats, floats), nan, rounded)
    return builder.trunc(rounded, _like(floats, INT16))


class Floats:
    """A pointer to values. `floats + n` is the pointer n values on; `floats[n]` the vector there.

    They may be stored as bfloat16, and are float32 once loaded. In a partial vector, the spare lanes load as zero
    and are not stored, unless the values are `padded` to whole vectors.
    """

    def __init__(self, writer: Writer, pointer: ir.Value, dtype: torch.dtype, padded: bool = False) -> None:
        self.writer, self.builder, self.pointer, self.dtype = writer, writer.builder, pointer, dtype
        self.element, self.padded = {torch.float32: FLOAT, torch.bfloat16: INT16}[dtype], padded

    def __add__(self, offset: Value | int) -> Floats:
        pointer = self.builder.gep(self.pointer, [self.writer.index(offset).ir], source_etype=self.element)
        return Floats(self.writer, pointer, self.dtype, self.padded)

    def _masking(self, action: str) -> tuple[str, ir.Value, ir.Value] | None:
        """For a partial vector: LLVM's function, the alignment and the mask. Shuffles can make LLVM 22 abort."""
        lanes, used = self.writer.lanes, self.writer.used_lanes
        if self.padded or not used:
            return None
        mask = ir.Constant(ir.VectorType(ir.IntType(1), lanes), [lane < used for lane in range(lanes)])
        return (
            f"llvm.masked.{action}.v{lanes}{self.element.intrinsic_name}.p0",
            INT32(self.dtype.itemsize),
            mask,
        )

    def _as_float32(self, stored: ir.Value) -> Value:
        return Value(self.builder, stored if self.element is FLOAT else _from_bfloat16(self.builder, stored))

    def __getitem__(self, offset: Value | int) -> Value:
        kind, pointer = ir.VectorType(self.element, self.writer.lanes), (self + offset).pointer
        if masking := self._masking("load"):
            name, *how = masking
            return self._as_float32(_call(self.builder, name, kind, pointer, *how, ir.Constant(kind, None)))
        return self._as_float32(self.builder.load(pointer, typ=kind, align=self.dtype.itemsize))

    def __setitem__(self, offset: Value | int, value: Value) -> None:
        stored = value.ir if self.element is FLOAT else _to_bfloat16(self.builder, value.ir)
        if masking := self._masking("store"):
            name, *how = masking
            _call(self.builder, name, ir.VoidType(), stored, (self + offset).pointer, *how)
        else:
            self.builder.store(stored, (self + offset).pointer, align=self.dtype.itemsize)

    def scalar(self, offset: Value | int) -> Value:
        pointer = (self + offset).pointer
        return self._as_float32(self.builder.load(pointer, typ=self.element, align=self.dtype.itemsize))

    def is_given(self) -> Value:
        """False where the argument was None."""
        return Value(self.builder, self.builder.icmp_unsigned("!=", self.pointer, ir.Constant(POINTER, None)))

    def or_else(self, offset: Value, default: float, splat: bool = False) -> Value:
        """The vector at `offset`, or `default` where the argument was None."""
        value = Variable(self.writer.number(default))
        with self.writer.when(self.is_given()):
            value.set(self.splat(offset) if splat else self[offset])
        return value.get()

    def prefetch(self, offset: Value | int) -> None:
        """Ask for a value to be brought into the cache. The address need not be valid."""
        _call(
            self.builder, "llvm.prefetch.p0", ir.VoidType(), (self + offset).pointer, *map(INT32, (0, 3, 1))
        )

    def splat(self, offset: Value | int) -> Value:
        """One value, in every lane of a vector."""
        return self.writer.spread(self.scalar(offset).ir)


class Writer:
    """Writes `void kernel(int64 *arguments)`. Its work is split into shares, which threads take in turn.

    `left_over` is how many of a map's channels come after their last whole vector.
    """

    def __init__(self, lanes: int, left_over: int = 0) -> None:
        self.lanes, self.vector = lanes, ir.VectorType(FLOAT, lanes)
        self.left_over, self.used_lanes = left_over, 0  # 0 while vectors are whole
        self.module = ir.Module()
        self.function = ir.Function(self.module, ir.FunctionType(ir.VoidType(), [POINTER]), "kernel")
        entry, body = self.function.append_basic_block(), self.function.append_basic_block()
        self.builder = ir.IRBuilder(entry)
        self.builder.branch(body)
        self.builder.position_at_end(body)
        self._arguments_read = 1  # the first counts the shares that have been taken
        self.share_count, self._stage = self.next_index(), self.next_index()

    def index(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else Value(self.builder, INDEX(value))

    def zeros(self) -> Value:
        return Value(self.builder, ir.Constant(self.vector, None))

    def number(self, value: float) -> Value:
        return self.zeros().like(value)

    def spread(self, scalar: ir.Value) -> Value:
        blank = ir.Constant(self.vector, None)
        first = self.builder.insert_element(blank, scalar, INT32(0))
        lanes = ir.Constant(ir.VectorType(INT32, self.lanes), None)
        return Value(self.builder, self.builder.shuffle_vector(first, blank, lanes))

    def sum_of_lanes(self, vector: Value) -> Value:
        name = f"llvm.vector.reduce.fadd.v{self.lanes}f32"
        return self.spread(_call(self.builder, name, FLOAT, FLOAT(0), vector.ir))

    def as_floats(self, index: Value) -> Value:
        return self.spread(self.builder.sitofp(index.ir, FLOAT))

    @contextmanager
    def with_lanes(self, lanes: int) -> Iterator[None]:
        """In a vector of several registers the steps alternate, so that one runs while another waits."""
        before = self.lanes, self.vector
        self.lanes, self.vector = lanes, ir.VectorType(FLOAT, lanes)
        yield
        self.lanes, self.vector = before

    @contextmanager
    def flushing_denormals(self) -> Iterator[None]:
        """Numbers under 1e-38 count as zero. An x86 processor may take a hundred times as long over one."""
        if not llvm.get_process_triple().startswith("x86_64"):
            yield
            return
        before, flushing = (Variable(Value(self.builder, INT32(0))) for _ in range(2))
        _call(self.builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), before.slot)
        flushing.set(Value(self.builder, self.builder.or_(before.get().ir, INT32(0x8040))))
        _call(self.builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), flushing.slot)
        yield
        _call(self.builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), before.slot)

    def next_index(self) -> Value:
        """The next argument, as a number."""
        slot = self.builder.gep(self.function.args[0], [INDEX(self._arguments_read)], source_etype=INDEX)
        self._arguments_read += 1
        return Value(self.builder, self.builder.load(slot, typ=INDEX))

    def next_number(self) -> Value:
        """The next argument, as the bits of a float32, in every lane."""
        return self.spread(self.builder.bitcast(self.builder.trunc(self.next_index().ir, INT32), FLOAT))

    def next_floats(self, dtype: torch.dtype = torch.float32) -> Floats:
        """The next argument, as the address of a tensor."""
        return Floats(self, self.builder.inttoptr(self.next_index().ir, POINTER), dtype)

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.ir)

    @contextmanager
    def _repeat(self, advance: Callable[[], Value], stop: Value | int) -> Iterator[Value]:
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        position = advance()
        self.builder.cbranch((position < stop).ir, body, after)
        self.builder.position_at_end(body)
        yield position
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, stop: Value | int, step: Value | int = 1, start: Value | int = 0) -> Iterator[Value]:
        counter = Variable(self.index(start))
        with self._repeat(counter.get, stop) as position:
            yield position
            counter.set(position + step)

    def vector_at(self, channel: Value, channels: Value) -> Iterator[Value]:
        """Loop over this to write code for one vector of channels: a whole one, and the partial last one if any."""
        if not self.left_over:
            yield channel
            return
        with self.builder.if_else((channel + self.lanes <= channels).ir) as branches:
            for branch, used in zip(branches, (0, self.left_over), strict=True):
                with branch:
                    self.used_lanes = used
                    yield channel
        self.used_lanes = 0

    def each_vector(self, channels: Value) -> Iterator[Value]:
        with self.loop(channels, self.lanes) as channel:
            yield from self.vector_at(channel, channels)

    @contextmanager
    def each_item(self, count: Value, stage: int = 0) -> Iterator[tuple[Value, Value]]:
        """Loop over (share, item): each share is a run of range(count), done by the thread that takes it.

        Every thread finishes a stage before any starts the next.
        """
        taken = self.builder.bitcast(self.function.args[0], INDEX.as_pointer())

        def take() -> Value:
            return Value(self.builder, self.builder.atomic_rmw("add", taken, INDEX(1), "monotonic"))

        is_now = (self._stage > stage - 1) & (self._stage < stage + 1)
        with self.when(is_now), self._repeat(take, self.share_count) as share:
            first, stop = count * share // self.share_count, count * (share + 1) // self.share_count
            with self.loop(stop, start=first) as item:
                yield share, item

    def compile(self) -> Kernel:
        self.builder.ret_void()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=3, jit=True
        )
        self.module.triple, self.module.data_layout = machine.triple, str(machine.target_data)
        module = llvm.parse_assembly(str(self.module))
        module.verify()
        # The code is vectorised and unrolled as written, so the light pipeline is enough, and quicker.
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
        return Kernel(llvm.create_mcjit_compiler(module, machine))


class Kernel:
    """Machine code from a `Writer`."""

    def __init__(self, engine: llvm.ExecutionEngine) -> None:
        engine.finalize_object()
        self._engine = engine  # owns the code
        self._function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("kernel"))

    def run(self, shares: int, arguments: Sequence[Argument], stages: Sequence[int] = (0,)) -> None:
        values = [a if type(a) is int else a.data_ptr() if a is not None else 0 for a in arguments]  # type: ignore[union-attr]
        packed = array.array("q", [0, shares, 0, *values])
        address = packed.buffer_info()[0]
        for stage in stages:
            packed[0], packed[2] = 0, stage
            if shares == 1:
                self._function(address)
            elif parallel := _openmp_parallel():
                parallel(self._function, ctypes.c_void_p(address), torch.get_num_threads(), 0)
            else:
                with ThreadPoolExecutor(shares) as pool:
                    list(pool.map(self._function, [address] * shares))


@functools.cache
def _openmp_parallel() -> Callable[..., Any] | None:
    """The entry to torch's own threads. They spin between its operations, and would starve any others."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
