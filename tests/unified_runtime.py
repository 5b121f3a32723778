"""The Unified Runtime's C API, through the real loader, with names and types from its header."""

import contextlib
import ctypes
import re
import sys
from ctypes import byref, c_char_p, c_size_t, c_uint32, c_void_p
from pathlib import Path

import numpy as np

HEADER = re.sub(r"\s*///.*", "", (Path(sys.prefix) / "include/ur_api.h").read_text())
CONSTANTS = {
    name: int(value, 0)
    for name, value in re.findall(r"UR_(\w+) = (\w+),", HEADER)
    if value[0].isdigit()
}
CONSTANTS |= {
    name: 1 << int(bit) for name, bit in re.findall(r"UR_(\w+) = UR_BIT\((\d+)\)", HEADER)
}
PARAMETERS = {
    name: parameters.split(",")
    for name, parameters in re.findall(r"UR_APICALL\s+(ur\w+)\((.*?)\);", HEADER, re.DOTALL)
}
ERRORS = {
    code: name.removeprefix("RESULT_ERROR_")
    for name, code in CONSTANTS.items()
    if name.startswith("RESULT_ERROR_")
}


class Error(Exception):
    pass


class QueueProperties(ctypes.Structure):
    _fields_ = (("type", c_uint32), ("next", c_void_p), ("flags", c_uint32))


class UsmDescription(ctypes.Structure):
    _fields_ = (("type", c_uint32), ("next", c_void_p), ("hints", c_uint32), ("align", c_uint32))


def _argument(value):
    """A string names a constant, a list is an array of words, and an integer is a whole word."""
    if isinstance(value, str):
        return CONSTANTS[value]
    if isinstance(value, list):
        return (c_size_t * len(value))(*value)
    if isinstance(value, np.ndarray):
        return c_void_p(value.ctypes.data)
    return c_size_t(value) if isinstance(value, int) else value


class Cuda:
    """The CUDA adapter's first device, with a context. What it makes lasts until `close`."""

    def __init__(self):
        self._loader = ctypes.CDLL("libur_loader.so.0")
        self._made = contextlib.ExitStack()
        adapters, count = (c_size_t * 8)(), c_uint32()
        self.call("urAdapterGet", len(adapters), adapters, byref(count))
        (self.adapter,) = (
            adapter
            for adapter in adapters[: count.value]
            if self.ask("urAdapterGetInfo", adapter, "ADAPTER_INFO_BACKEND")
            == CONSTANTS["BACKEND_CUDA"]
        )
        platform, device = c_size_t(), c_size_t()
        self.call("urPlatformGet", self.adapter, 1, byref(platform), None)
        self.call("urDeviceGet", platform, "DEVICE_TYPE_GPU", 1, byref(device), None)
        self.platform, self.device = platform.value, device.value
        self.context = self.make("Context", "urContextCreate", 1, [self.device], None)

    def close(self):
        self._made.close()

    def call(self, name, *arguments):
        assert len(arguments) == len(PARAMETERS[name])
        if code := getattr(self._loader, name)(*map(_argument, arguments)):
            raise Error(self._last_error() if ERRORS[code] == "ADAPTER_SPECIFIC" else ERRORS[code])

    def _last_error(self):
        text, code = c_char_p(), c_uint32()
        self._loader.urAdapterGetLastError(c_size_t(self.adapter), byref(text), byref(code))
        return f"{text.value.decode()}[{code.value}]"

    def ask(self, name, *arguments):
        """The answer of a GetInfo function, as an integer."""
        size, value = c_size_t(), c_size_t()
        self.call(name, *arguments, 0, None, byref(size))
        self.call(name, *arguments, size, byref(value), None)
        return value.value

    def make(self, kind, name, *arguments):
        handle = c_size_t()
        self.call(name, *arguments, byref(handle))
        self._made.callback(self.call, f"ur{kind}Release", handle)
        return handle.value

    def queue(self, flag=None):
        properties = QueueProperties(flags=CONSTANTS[flag] if flag else 0)
        return self.make("Queue", "urQueueCreate", self.context, self.device, byref(properties))

    def allocate(self, kind, size, align=0):
        address, device = c_size_t(), [] if kind == "Host" else [self.device]
        wishes = byref(UsmDescription(align=align))
        self.call(f"urUSM{kind}Alloc", self.context, *device, wishes, None, size, byref(address))
        self._made.callback(self.call, "urUSMFree", self.context, address)
        return address.value

    def read(self, queue, address, count, dtype="uint32", after=()):
        values = np.zeros(count, dtype)
        ordering = len(after), list(after) or None, None
        self.call("urEnqueueUSMMemcpy", queue, 1, values, address, values.nbytes, *ordering)
        return values

    def program(self, image):
        binary = 1, [self.device], [len(image)], (c_char_p * 1)(image)
        return self.make("Program", "urProgramCreateWithBinary", self.context, *binary, None)

    def kernel(self, image, name):
        program = self.program(image)
        self.call("urProgramBuild", self.context, program, b"")
        return self.make("Kernel", "urKernelCreate", program, name)

    def launch(self, queue, kernel, size, group=None, offset=None):
        """It returns the launch's event."""
        geometry = len(size), offset, size, group
        return self.make(
            "Event", "urEnqueueKernelLaunch", queue, kernel, *geometry, 0, None, 0, None
        )
