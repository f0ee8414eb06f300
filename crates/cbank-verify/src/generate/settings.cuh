
// Which NaN a result is may differ between builds, so all count as one.
INLINE unsigned settle(unsigned h, float v) { return v != v ? mix(h, 1u) : mix(h, v); }
INLINE unsigned settle(unsigned h, double v) { return v != v ? mix(h, 1u) : mix(h, v); }
template <class T> INLINE unsigned settle(unsigned h, T v) { return mix(h, (long long)v); }

INLINE unsigned long long joined(unsigned x, unsigned y) { return (unsigned long long)y << 32 | x; }
INLINE unsigned packed(unsigned short low, unsigned short high) {
  unsigned r; asm("mov.b32 %0, {%1, %2};" : "=r"(r) : "h"(low), "h"(high)); return r;
}
// Any integer of this width. One in four is within 2 of zero or of the least signed one.
INLINE unsigned long long scattered(unsigned x, unsigned y, int bits) {
  return y & 3 ? joined(x, y) : ((unsigned long long)(x & 1) << (bits - 1)) + (x >> 1 & 3) - 2;
}

#define APPROXIMATE(name, opcode) \
  INLINE float name(float a) { float r; asm(opcode ".f32 %0, %1;" : "=f"(r) : "f"(a)); return r; }
APPROXIMATE(rcp, "rcp.approx")
APPROXIMATE(rcp_ftz, "rcp.approx.ftz")
APPROXIMATE(ex2, "ex2.approx")
APPROXIMATE(ex2_ftz, "ex2.approx.ftz")
APPROXIMATE(sine, "sin.approx.ftz")
APPROXIMATE(hyperbolic, "tanh.approx")
INLINE float quotient(float a, float b) {
  float r; asm("div.approx.ftz.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r;
}

// The math library, whose functions mix exact and approximate instructions.
extern "C" {
__device__ float __nv_expf(float), __nv_logf(float), __nv_tanhf(float), __nv_erff(float), __nv_cbrtf(float);
__device__ float __nv_powf(float, float), __nv_fmodf(float, float), __nv_hypotf(float, float);
__device__ float __nv_fminf(float, float), __nv_fmaxf(float, float), __nv_fabsf(float);
__device__ double __nv_fmin(double, double), __nv_fmax(double, double), __nv_fabs(double);
__device__ double __nv_exp(double), __nv_rsqrt(double);
}
