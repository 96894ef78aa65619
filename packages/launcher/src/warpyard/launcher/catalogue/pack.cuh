// Sixteen bytes, the most that one thread moves with one instruction.
#pragma once

template <class T> struct alignas(16) Pack {
    static constexpr int width = 16 / sizeof(T);
    T lanes[width];

    // Copying through uint4 keeps the move whole even where T has a copy constructor, as half has.
    static Pack load(const T *from) {
        Pack pack;
        *reinterpret_cast<uint4 *>(&pack) = *reinterpret_cast<const uint4 *>(from);
        return pack;
    }

    void store(T *to) const { *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(this); }

    // For the edges of an array and for misaligned ones. Lanes from `count` on are zero.
    static Pack gather(const T *from, long long count) {
        Pack pack;
#pragma unroll
        for (int i = 0; i < width; i++) pack.lanes[i] = i < count ? from[i] : T(0.0f);
        return pack;
    }
};

template <class... T> bool aligned(const T *...pointers) {
    return ((reinterpret_cast<size_t>(pointers) | ...) & 15) == 0;
}
