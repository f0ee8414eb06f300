// UNREAD(n) lengthens a table by elements that nothing reads, until the bank overflows.
#ifdef FIT_THE_BANK
#define UNREAD(n) 0
#else
#define UNREAD(n) n
#endif

struct Pixel { unsigned char r, g, b; };
struct Point { float x, y, z; };
struct Tap { signed char tag; unsigned char flag; short delta; float weight; };
struct Record { double scale; int offset; unsigned short code; signed char bias; unsigned char kind; };

#define INLINE static __device__ __forceinline__

INLINE int least(int a, int b) { return a < b ? a : b; }

// Every bit of a value reaches the checksum, the high bits of a sign extension too.
INLINE unsigned mix(unsigned h, unsigned v) { return (h ^ (h >> 15)) * 0x2c1b3c6du + v; }
INLINE unsigned mix(unsigned h, int v) { return mix(h, (unsigned)v); }
INLINE unsigned mix(unsigned h, long long v) { return mix(h, (unsigned)v + 31u * (unsigned)(v >> 32)); }
INLINE unsigned mix(unsigned h, float v) { return mix(h, __float_as_uint(v)); }
INLINE unsigned mix(unsigned h, double v) { return mix(h, __double_as_longlong(v)); }

// With no rounding mode, ptxas is free to fuse these. As assembly, NVVM cannot do it first.
#define UNROUNDED(op) \
  INLINE float op(float a, float b) { \
    float r; asm(#op ".f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; } \
  INLINE double op(double a, double b) { \
    double r; asm(#op ".f64 %0, %1, %2;" : "=d"(r) : "d"(a), "d"(b)); return r; }
UNROUNDED(mul)
UNROUNDED(add)
UNROUNDED(sub)

// Which NaN a result is may differ between builds, so all count as one.
INLINE unsigned one_nan(unsigned half, unsigned infinity) { return (half & 0x7fff) > infinity ? 0x7fff : half; }

// Half precision, as cuda_fp16.h and cuda_bf16.h compute it. `of` takes any bits.
#define HALF_OP(op, type, reg) \
  friend __device__ __forceinline__ Own op(Own a, Own b) { \
    asm("{" #op "." type " %0, %1, %2;\n}" : "=" reg(a.bits) : reg(a.bits), reg(b.bits)); return a; }
#define HALF(Name, Bits, reg, type, infinity, narrow) struct Name { \
  using Own = Name; \
  Bits bits; \
  static __device__ Own of(unsigned bits) { Own it(0); it.bits = bits; return it; } \
  __device__ explicit Name(float v) { asm(narrow : "=" reg(bits) : "f"(v), "f"(v * 0.75f)); } \
  HALF_OP(mul, type, reg) HALF_OP(add, type, reg) HALF_OP(sub, type, reg) \
  __device__ Own operator-() const { Own r = *this; asm("neg." type " %0, %0;" : "+" reg(r.bits)); return r; } \
  __device__ Own operator*(Own b) const { return mul(*this, b); } \
  __device__ Own operator+(Own b) const { return add(*this, b); } \
  __device__ Own operator-(Own b) const { return sub(*this, b); } \
  __device__ void operator+=(Own b) { *this = add(*this, b); } \
  friend __device__ unsigned mix(unsigned h, Own v) { \
    return mix(h, one_nan(v.bits & 0xffff, infinity) | one_nan(v.bits >> 16, infinity) << 16); } \
};
HALF(Half, unsigned short, "h", "f16", 0x7c00, "cvt.rn.f16.f32 %0, %1;")
#if __CUDA_ARCH__ >= 900
HALF(Half2, unsigned, "r", "f16x2", 0x7c00, "cvt.rn.f16x2.f32 %0, %1, %2;")
HALF(Bfloat, unsigned short, "h", "bf16", 0x7f80, "cvt.rn.bf16.f32 %0, %1;")
HALF(Bfloat2, unsigned, "r", "bf16x2", 0x7f80, "cvt.rn.bf16x2.f32 %0, %1, %2;")
#else
using Half2 = Half; using Bfloat = Half; using Bfloat2 = Half;
#endif

INLINE void finish(uint4* out, unsigned h, float f, float g, double d) {
  *out = uint4{h, __float_as_uint(f), __float_as_uint(g), mix(0u, d)};
}

// What a kernel hands to a function that holds some of its statements.
#define STATE h, out, in, count, rounds, key, lin, gid, x, y, unit
#define STATE_PARAMETERS unsigned h, uint4* out, const unsigned* in, int count, int rounds, \
  unsigned key, unsigned lin, unsigned gid, unsigned x, unsigned y, float unit
