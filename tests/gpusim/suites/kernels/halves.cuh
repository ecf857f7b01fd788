// f16 values, held as their bits.
using half_bits = unsigned short;

__device__ float widen(half_bits h) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
    return x;
}

__device__ half_bits narrow(float x) {
    half_bits h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x));
    return h;
}

__device__ half_bits narrow(double x) {
    half_bits h;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(h) : "d"(x));
    return h;
}

__device__ half_bits half_add(half_bits a, half_bits b) {
    asm("add.f16 %0, %0, %1;" : "+h"(a) : "h"(b));
    return a;
}

__device__ half_bits half_fma(half_bits a, half_bits b, half_bits c) {
    asm("fma.rn.f16 %0, %0, %1, %2;" : "+h"(a) : "h"(b), "h"(c));
    return a;
}
