/* Names and descriptions of the errors that the stand-in gives, or that tests plant. */
#include "driver/driver.h"

#define ERROR(name, text) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, text}

static const struct {
    CUresult code;
    const char *name;
    const char *text;
} errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "no error"},
    ERROR(INVALID_VALUE, "invalid argument"),
    ERROR(OUT_OF_MEMORY, "out of memory"),
    ERROR(NOT_INITIALIZED, "the driver is not initialised"),
    ERROR(DEINITIALIZED, "the driver is shutting down"),
    ERROR(STUB_LIBRARY, "the driver is a stub library"),
    ERROR(DEVICE_UNAVAILABLE, "the device is busy or unavailable"),
    ERROR(NO_DEVICE, "there is no CUDA device"),
    ERROR(INVALID_DEVICE, "invalid device ordinal"),
    ERROR(INVALID_IMAGE, "invalid kernel image"),
    ERROR(INVALID_CONTEXT, "invalid context"),
    ERROR(NO_BINARY_FOR_GPU, "no kernel image suits the device"),
    ERROR(ECC_UNCORRECTABLE, "uncorrectable memory error"),
    ERROR(INVALID_PTX, "the PTX did not compile"),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    ERROR(INVALID_HANDLE, "invalid handle"),
    ERROR(ILLEGAL_STATE, "the resource is not in the state that the call needs"),
    ERROR(NOT_FOUND, "no symbol has that name"),
    ERROR(NOT_READY, "the work has not finished"),
    ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "the launch needs too many resources"),
    ERROR(LAUNCH_TIMEOUT, "the work hung"),
    ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
    ERROR(ASSERT, "an assertion failed on the device"),
    ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the host memory is already registered"),
    ERROR(HOST_MEMORY_NOT_REGISTERED, "the host memory is not registered"),
    ERROR(ILLEGAL_INSTRUCTION, "illegal instruction"),
    ERROR(MISALIGNED_ADDRESS, "misaligned address"),
    ERROR(INVALID_ADDRESS_SPACE, "wrong address space for the instruction"),
    ERROR(INVALID_PC, "invalid program counter"),
    ERROR(LAUNCH_FAILED, "the launch failed"),
    ERROR(NOT_PERMITTED, "operation not permitted"),
    ERROR(NOT_SUPPORTED, "operation not supported"),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the kernel module does not match the driver"),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "operation not permitted during a stream capture"),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error has invalidated the capture"),
    ERROR(STREAM_CAPTURE_MERGE, "two captures would be merged"),
    ERROR(STREAM_CAPTURE_UNMATCHED, "the capture did not begin on this stream"),
    ERROR(STREAM_CAPTURE_UNJOINED, "the capture has work that was not joined"),
    ERROR(STREAM_CAPTURE_ISOLATION, "a dependency would cross the capture's boundary"),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the default stream would depend on a capture"),
    ERROR(CAPTURED_EVENT, "the event was last recorded in a capture"),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
    ERROR(UNKNOWN, "unknown error"),
};

static CUresult look_up(CUresult code, bool name, const char **text) {
    SIM_REQUIRE_POINTER(text);
    *text = NULL;
    for (size_t i = 0; i < SIM_COUNT(errors); i++) {
        if (errors[i].code == code)
            *text = name ? errors[i].name : errors[i].text;
    }
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

SIM_EXPORT CUresult cuGetErrorName(CUresult error, const char **pStr) {
    SIM_ENTER(NOTHING);
    return look_up(error, true, pStr);
}

SIM_EXPORT CUresult cuGetErrorString(CUresult error, const char **pStr) {
    SIM_ENTER(NOTHING);
    return look_up(error, false, pStr);
}
