// The part of <algorithm> that makes sense within one thread. Reserved names keep clear of users' macros.
#pragma once

namespace std {

template <class _Tp> __device__ constexpr const _Tp &min(const _Tp &a, const _Tp &b) { return b < a ? b : a; }
template <class _Tp> __device__ constexpr const _Tp &max(const _Tp &a, const _Tp &b) { return a < b ? b : a; }

template <class _Tp, class _Less> __device__ constexpr const _Tp &min(const _Tp &a, const _Tp &b, _Less less) {
    return less(b, a) ? b : a;
}

template <class _Tp, class _Less> __device__ constexpr const _Tp &max(const _Tp &a, const _Tp &b, _Less less) {
    return less(a, b) ? b : a;
}

template <class _Tp> __device__ constexpr const _Tp &clamp(const _Tp &value, const _Tp &low, const _Tp &high) {
    return value < low ? low : high < value ? high : value;
}

template <class _In, class _Out> __device__ _Out copy(_In first, _In last, _Out out) {
    while (first != last) *out++ = *first++;
    return out;
}

template <class _Out, class _Tp> __device__ void fill(_Out first, _Out last, const _Tp &value) {
    while (first != last) *first++ = value;
}

template <class _In, class _Tp> __device__ _In lower_bound(_In first, _In last, const _Tp &value) {
    while (first < last) {
        _In middle = first + (last - first) / 2;
        if (*middle < value) first = middle + 1;
        else last = middle;
    }
    return first;
}

template <class _In, class _Tp> __device__ _In upper_bound(_In first, _In last, const _Tp &value) {
    while (first < last) {
        _In middle = first + (last - first) / 2;
        if (value < *middle) last = middle;
        else first = middle + 1;
    }
    return first;
}

}  // namespace std
