// C = A B^T through NVIDIA's CuTe, which makes every descriptor and every layout. Each kernel is one block or one pair.
#include <cute/tensor.hpp>
#include <cute/arch/tmem_allocator_sm100.hpp>
#include <cutlass/arch/barrier.h>
#include "hopper.cuh"

using namespace cute;
using UMMA::Major;
struct FromShared {};

template <class Atom, class Part> DEVICE auto staged(char* room, Part part) {
  auto tile = make_tensor(make_smem_ptr((typename Part::value_type*)room), UMMA::tile_to_mma_shape(Atom{}, shape(part)));
  for (int i = threadIdx.x; i < size(part); i += 128) tile(i) = part(i);
  return tile;
}

template <class Op, class AtomA, class AtomB, class ToTensorMemory = FromShared, class T, class R>
DEVICE void multiply(T* a, T* b, R* c) {
  __shared__ alignas(1024) char room[2][16384];
  __shared__ u64 done;
  __shared__ u32 base;
  auto mma = make_tiled_mma(Op{});
  auto m = tile_size<0>(mma);
  auto n = tile_size<1>(mma);
  auto k = Int<128 / sizeof(T)>{};
  constexpr bool pair = size(typename MMA_Traits<Op>::ThrID{}) == 2;
  conditional_t<pair, TMEM::Allocator2Sm, TMEM::Allocator1Sm> allocator;
  auto own = mma.get_slice(blockIdx.x);
  auto left = staged<AtomA>(room[0], own.partition_A(make_tensor(a, make_shape(m, k), LayoutRight{})));
  auto right = staged<AtomB>(room[1], own.partition_B(make_tensor(b, make_shape(n, k), LayoutRight{})));
  auto out = own.partition_C(make_tensor(c, make_shape(m, n), LayoutRight{}));
  if (threadIdx.x < 32) allocator.allocate(256, &base);
  if (threadIdx.x == 0) init(&done, 1);
  proxy_fence();
  ::cluster_sync();

  auto total = own.make_fragment_C(out);
  total.data() = base;
  auto from_left = own.make_fragment_A(left);
  auto from_right = own.make_fragment_B(right);
  if (blockIdx.x == 0 && threadIdx.x < 32) {
    if constexpr (!is_same_v<ToTensorMemory, FromShared>) {
      from_left.data() = base + 128;
      auto mover = make_utccp_copy(ToTensorMemory{}, from_left);
      // A block with 64 rows keeps them twice in tensor memory.
      auto rows = make_layout(make_shape(size<0, 0>(left), size<0, 0>(from_left) / size<0, 0>(left)), Stride<_1, _0>{});
      auto repeated = left.compose(make_tile(make_tile(rows, _), _, _));
      auto source = get_utccp_smem_desc_tensor<ToTensorMemory>(mover.get_slice(0).partition_S(repeated));
      if (elect_one_sync()) copy(mover, source, mover.get_slice(0).partition_D(from_left));
    }
    mma.accumulate_ = UMMA::ScaleOut::Zero;
    for (int step = 0; step < size<2>(from_left); step++) {
      gemm(mma, from_left(_, _, step), from_right(_, _, step), total);
      mma.accumulate_ = UMMA::ScaleOut::One;
    }
    if constexpr (pair) cutlass::arch::umma_arrive_multicast_2x1SM((uint64_t*)&done, 3);
    else cutlass::arch::umma_arrive((uint64_t*)&done);
  }
  wait(&done, 0);

  auto loader = make_tmem_copy(SM100_TMEM_LOAD_16dp256b1x{}, total);
  auto results = loader.get_slice(threadIdx.x).partition_D(out);
  auto held = make_tensor<R>(shape(results));
  copy(loader, loader.get_slice(threadIdx.x).partition_S(total), held);
  cutlass::arch::fence_view_async_tmem_load();
  for (int i = 0; i < size(held); i++) results(i) = held(i);
  ::cluster_sync();
  if (threadIdx.x < 32) allocator.free(base, 256);
}

#define PRODUCT(name, blocks, T, R, ...) \
  extern "C" __global__ __cluster_dims__(blocks) void name(T* a, T* b, R* c) { multiply<__VA_ARGS__>(a, b, c); }
using H = half_t;
using F = tfloat32_t;
using PlainK = UMMA::Layout_K_INTER_Atom<H>;
using PlainMN = UMMA::Layout_MN_INTER_Atom<H>;

PRODUCT(unswizzled, 1, H, float, SM100_MMA_F16BF16_SS<H, H, float, 128, 24, Major::K, Major::K>, PlainK, PlainK)
PRODUCT(transposed, 1, H, float, SM100_MMA_F16BF16_SS<H, H, float, 64, 40, Major::MN, Major::MN>, PlainMN, PlainMN)
PRODUCT(negated, 1, H, float, SM100_MMA_F16BF16_SS<H, H, float, 64, 8, Major::K, Major::K, UMMA::ScaleIn::Neg>, PlainK, PlainK)
PRODUCT(halved, 1, H, float, SM100_MMA_F16BF16_SS_SCALED<H, H, float, 128, 16, Major::K, Major::K, 1>, PlainK, PlainK)
PRODUCT(tf32, 1, F, float, SM100_MMA_TF32_SS<F, F, float, 128, 64, Major::MN, Major::MN>,
        UMMA::Layout_MN_SW128_32B_Atom<F>, UMMA::Layout_MN_SW128_32B_Atom<F>)
PRODUCT(bytes, 1, uint8_t, int, SM100_MMA_S8_SS<uint8_t, uint8_t, int, 128, 32, Major::MN, Major::MN>,
        UMMA::Layout_MN_SW64_Atom<uint8_t>, UMMA::Layout_MN_INTER_Atom<uint8_t>)
PRODUCT(copied_wide, 1, H, float, SM100_MMA_F16BF16_TS<H, H, float, 128, 16, Major::K, Major::K>, PlainK, PlainK,
        SM100_UTCCP_128dp256bit_1cta)
PRODUCT(copied_narrow, 1, H, float, SM100_MMA_F16BF16_TS<H, H, float, 128, 16, Major::K, Major::K>, PlainK, PlainK,
        SM100_UTCCP_128dp128bit_1cta)
PRODUCT(pair, 2, H, float, SM100_MMA_F16BF16_2x1SM_SS<H, H, float, 256, 96, Major::K, Major::MN>, PlainK, PlainMN)
PRODUCT(pair_copied, 2, H, float, SM100_MMA_F16BF16_2x1SM_TS<H, H, float, 256, 32, Major::K, Major::K>, PlainK, PlainK,
        SM100_UTCCP_128dp256bit_2cta)
PRODUCT(pair_duplicated, 2, H, float, SM100_MMA_F16BF16_2x1SM_TS<H, H, float, 128, 64, Major::K, Major::K>, PlainK, PlainK,
        SM100_UTCCP_2x64dp128bitlw0213_2cta)

// Copies 32 rows of 16 bytes through registers, with an instruction that transposes bytes on one side.
template <class Op, bool loads> DEVICE void turn(uint8_t* in, uint8_t* out) {
  __shared__ alignas(16) uint8_t room[512];
  auto layout = Layout<Shape<_16, _32>>{};
  auto tile = make_tensor(make_smem_ptr(room), layout);
  using Atom = Copy_Atom<Op, uint8_t>;
  auto mover = make_tiled_copy_impl(Atom{}, typename Atom::ValLayoutRef{}, shape(layout));
  auto own = mover.get_slice(threadIdx.x);
  if constexpr (loads) {
    for (int i = threadIdx.x; i < 512; i += 32) room[i] = in[i];
    __syncwarp();
    auto results = own.partition_D(make_tensor(out, layout));
    auto held = make_tensor<uint8_t>(shape(results));
    copy(mover, own.partition_S(tile), held);
    for (int i = 0; i < size(held); i++) results(i) = held(i);
  } else {
    auto given = own.partition_S(make_tensor(in, layout));
    auto held = make_tensor<uint8_t>(shape(given));
    for (int i = 0; i < size(held); i++) held(i) = given(i);
    copy(mover, held, own.partition_D(tile));
    __syncwarp();
    for (int i = threadIdx.x; i < 512; i += 32) out[i] = room[i];
  }
}
extern "C" __global__ void load_bytes(uint8_t* in, uint8_t* out) { turn<SM100_U8x16_LDSM_T, true>(in, out); }
extern "C" __global__ void store_bytes(uint8_t* in, uint8_t* out) { turn<SM100_U8x16_STSM_T, false>(in, out); }
