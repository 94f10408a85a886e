# SPDX-License-Identifier: GPL-3.0-or-later
"""Programs for the container's own Python, run under its confinement. They need nothing but ctypes."""

from __future__ import annotations

SMI_QUERY = ("--query-gpu=uuid,memory.used", "--format=csv,noheader,nounits")
PYTHON = ("-I", "-S", "-c")
LOADED = "library loaded"  # without this line, the container lacks the means and the check has not run

# This program prints what nvidia-smi prints for SMI_QUERY.
READ_MEMORY = f"""
import ctypes as c, sys
nvml = c.CDLL("libnvidia-ml.so.1")
print("{LOADED}", flush=True)
code = nvml.nvmlInit_v2()
if code:
    sys.exit("nvmlInit returned %d" % code)
count, card, uuid = c.c_uint(), c.c_void_p(), c.create_string_buffer(96)
nvml.nvmlDeviceGetCount_v2(c.byref(count))
for index in range(count.value):
    memory = (c.c_uint64 * 5)(0x02000028)
    if not (nvml.nvmlDeviceGetHandleByIndex_v2(index, c.byref(card))
            or nvml.nvmlDeviceGetUUID(card, uuid, 96) or nvml.nvmlDeviceGetMemoryInfo_v2(card, memory)):
        print("%s, %d" % (uuid.value.decode(), -(-memory[4] >> 20)))
"""

# This program takes the cards' UUIDs as arguments, and needs them in CUDA_VISIBLE_DEVICES too.
USE_CUDA = f"""
import ctypes as c, sys
cuda = c.CDLL("libcuda.so.1")
code = cuda.cuInit(0)
if code == 34:
    sys.exit("only the toolkit's stub library")
print("{LOADED}", flush=True)
def check(name, code):
    if code:
        text = c.c_char_p()
        cuda.cuGetErrorName(code, c.byref(text))
        sys.exit("%s returned %d (%s)" % (name, code, (text.value or b"unknown").decode()))
def call(name, *arguments):
    check(name, getattr(cuda, name)(*arguments))
check("cuInit", code)
size = c.c_size_t(1 << 20)
for ordinal, uuid in enumerate(sys.argv[1:]):
    device, context, pointer, copy = c.c_int(), c.c_void_p(), c.c_uint64(), c.create_string_buffer(size.value)
    call("cuDeviceGet", c.byref(device), ordinal)
    call("cuDevicePrimaryCtxRetain", c.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", c.byref(pointer), size)
    call("cuMemsetD8_v2", pointer, 0xA5, size)
    call("cuMemcpyDtoH_v2", copy, pointer, size)
    if copy.raw != bytes([0xA5]) * size.value:
        sys.exit("%s gave back other bytes than were written" % uuid)
    call("cuMemFree_v2", pointer)
    call("cuDevicePrimaryCtxRelease_v2", device)
"""
