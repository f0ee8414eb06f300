
// Which NaN a result is may differ between builds, so all count as one.
INLINE unsigned settle(unsigned h, float v) { return v != v ? mix(h, 1u) : mix(h, v); }
INLINE unsigned settle(unsigned h, double v) { return v != v ? mix(h, 1u) : mix(h, v); }
template <class T> INLINE unsigned settle(unsigned h, T v) { return mix(h, (long long)v); }

INLINE unsigned long long joined(unsigned x, unsigned y) { return (unsigned long long)y << 32 | x; }
// Any integer of this width. One in four is within 2 of zero or of the least signed one.
INLINE unsigned long long scattered(unsigned x, unsigned y, int bits) {
  return y & 3 ? joined(x, y) : ((unsigned long long)(x & 1) << (bits - 1)) + (x >> 1 & 3) - 2;
}

// The math library, whose functions mix exact and approximate instructions.
extern "C" {
__device__ float __nv_expf(float), __nv_logf(float), __nv_tanhf(float), __nv_erff(float), __nv_cbrtf(float);
__device__ float __nv_powf(float, float), __nv_fmodf(float, float), __nv_hypotf(float, float);
__device__ float __nv_fminf(float, float), __nv_fmaxf(float, float), __nv_fabsf(float);
__device__ double __nv_fmin(double, double), __nv_fmax(double, double), __nv_fabs(double);
__device__ double __nv_exp(double), __nv_rsqrt(double);
}
