"""The vector registers of the CPU that Numba compiles for, and the block sizes that fill them."""

import llvmlite.binding as llvm
import numba

CPU_NAME: str = numba.config.CPU_NAME or llvm.get_host_cpu_name()
CPU_FEATURES: str = (
    numba.core.codegen.get_host_cpu_features()
    if numba.config.CPU_FEATURES is None
    else numba.config.CPU_FEATURES
)


def _register_file() -> tuple[int, int]:
    features = CPU_FEATURES.split(",")
    if "+avx512f" in features:
        return 64, 32
    if "+avx" in features:
        return 32, 16
    return 16, 16 if llvm.get_process_triple().startswith("x86") else 32


REGISTER_BYTES, N_REGISTERS = _register_file()
FLOAT64_LANES = REGISTER_BYTES // 8
CACHE_LINE = 64  # bytes

LOOKS_UP_IN_REGISTERS = REGISTER_BYTES == 64  # one instruction reads a table of two registers
SEPARATE_ADDERS = CPU_NAME.startswith("znver")  # which add at full width beside the multipliers

# A panel is the run of rows that one operation in a kernel covers. It spans several registers,
# so that each operation holds independent instructions that hide one another's latency.
PANEL_REGISTERS = N_REGISTERS // 8
PANEL_BYTES = PANEL_REGISTERS * REGISTER_BYTES

# BLOCK panels, or BLOCK by PANEL_REGISTERS single registers, take half of the register file and
# leave the other half to their operands.
BLOCK = 4
BLOCK_AREA = BLOCK * BLOCK


def round_up(size: int, multiple: int = BLOCK) -> int:
    return -(-size // multiple) * multiple
