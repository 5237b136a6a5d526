// Prepended to every kernel. kernels.py reads the argument types from a kernel's signature, so each
// pointer parameter starts with GLOBAL_MEM, and each scalar has the type ga_ssize or npy_*.
#include "cluda.h"

#define BLOCK_SIZE 256
#define THREAD_INDEX ((int)(GID_0 * BLOCK_SIZE + LID_0))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

#ifdef __OPENCL_VERSION__
#define INLINE static inline
#define UNROLL
#define float_to_bits(x) as_uint(x)
// As in CUDA, a barrier also orders a block's accesses to global memory.
#undef local_barrier
#define local_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#else
#define INLINE static __device__ __forceinline__
// Private arrays stay in registers only if every loop over them is unrolled.
#define UNROLL _Pragma("unroll")
#define float_to_bits(x) __float_as_uint(x)
#endif

// The names that the C code of Theano's scalar Ops uses.
typedef ga_byte npy_bool, npy_int8;
typedef ga_short npy_int16;
typedef ga_int npy_int32;
typedef ga_uint npy_uint32;
typedef ga_long npy_int64;
typedef ga_float npy_float32;
typedef ga_double npy_float64;
#undef nan
#define nan(payload) NAN
#define npy_rint rint

#define vector_tanh(x) tanh(x)
#define vector_sigmoid(x) (1 / (1 + exp(-(x))))
