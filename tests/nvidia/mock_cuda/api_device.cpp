// Entry points for the driver itself, its devices and their contexts.
#include <cstdio>
#include <cstring>

#include "card.hpp"
#include "driver.hpp"

using namespace mock_cuda;

namespace {

CUresult describe(const char* symbol, CUresult code, const char* ErrorText::* field,
                  const char** text) {
  const auto body = [&](Driver&) {
    const ErrorText* found = find_error_text(code);
    output(text) = found != nullptr ? found->*field : nullptr;
    if (found == nullptr) throw Failure{CUDA_ERROR_INVALID_VALUE};
  };
  return serve(symbol, body, Needs::nothing);
}

void copy_text(const std::string& text, char* buffer, int capacity) {
  require(capacity > 0, CUDA_ERROR_INVALID_VALUE, "the buffer's length is %d", capacity);
  std::snprintf(&output(buffer), capacity, "%s", text.c_str());
}

void push(CUcontext handle) {
  ContextStack& stack = context_stack();
  require(stack.depth < ContextStack::kCapacity, CUDA_ERROR_OUT_OF_MEMORY,
          "%d contexts were pushed and never popped", stack.depth);
  stack.handles[stack.depth++] = handle;
}

}  // namespace

CUresult cuInit(unsigned flags) {
  const auto body = [&](Driver& driver) {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    driver.initialise();
  };
  return serve(__func__, body, Needs::nothing);
}

CUresult cuDriverGetVersion(int* version) {
  return serve(__func__, [&](Driver&) { output(version) = driver_version(); }, Needs::nothing);
}

CUresult cuGetErrorName(CUresult code, const char** text) {
  return describe(__func__, code, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  return describe(__func__, code, &ErrorText::description, text);
}

CUresult cuDeviceGetCount(int* count) {
  return serve(__func__,
               [&](Driver& driver) { output(count) = static_cast<int>(driver.contexts.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return serve(__func__,
               [&](Driver& driver) { output(device) = driver.context_of(ordinal).device; });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice device) {
  return serve(__func__, [&](Driver& driver) {
    const int capability = driver.context_of(device).card.capability;
    copy_text(format("NVIDIA Mock sm_%d", capability), name, capacity);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return serve(__func__, [&](Driver& driver) {
    require(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, CUDA_ERROR_INVALID_VALUE,
            "there is no attribute %d", attribute);
    output(value) = attribute_of(driver.context_of(device).card, attribute);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return serve(__func__,
               [&](Driver& driver) { output(bytes) = driver.context_of(device).card.memory; });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  return serve(__func__, [&](Driver& driver) {
    const std::string bytes = format("mock-cuda-%06d", driver.context_of(device).card.index);
    std::memcpy(output(uuid).bytes, bytes.data(), sizeof uuid->bytes);
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int capacity, CUdevice device) {
  return serve(__func__, [&](Driver& driver) {
    const int bus = attribute_of(driver.context_of(device).card, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
    copy_text(format("0000:%02X:00.0", bus), id, capacity);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return serve(__func__, [&](Driver& driver) {
    Context& context = driver.context_of(device);
    if (context.retains == 0) context.report_fault();
    output(handle) = handle_of(context);
    ++context.retains;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return serve(__func__, [&](Driver& driver) {
    Context& context = driver.context_of(device);
    require(context.retains > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (--context.retains == 0) driver.reset(context);
  });
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  return serve(__func__, [&](Driver&) { output(handle) = context_stack().top(); });
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return serve(__func__, [&](Driver& driver) {
    if (handle != nullptr) driver.context_of(handle);
    if (context_stack().depth > 0) --context_stack().depth;
    if (handle != nullptr) push(handle);
  });
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return serve(__func__, [&](Driver& driver) { push(handle_of(driver.context_of(handle))); });
}

CUresult cuCtxPopCurrent(CUcontext* handle) {
  return serve(__func__, [&](Driver&) {
    ContextStack& stack = context_stack();
    require(stack.depth > 0, CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
    if (handle != nullptr) *handle = stack.top();
    --stack.depth;
  });
}

CUresult cuCtxSynchronize() {
  return serve(__func__, [&](Driver& driver) {
    Context& context = driver.current();
    context.finish();
    context.report_fault();
  });
}
