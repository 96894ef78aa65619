// The part of <algorithm> that makes sense within one thread.
#pragma once

namespace std {

template <class T> __device__ constexpr const T &min(const T &a, const T &b) { return b < a ? b : a; }
template <class T> __device__ constexpr const T &max(const T &a, const T &b) { return a < b ? b : a; }

template <class T, class Less> __device__ constexpr const T &min(const T &a, const T &b, Less less) {
    return less(b, a) ? b : a;
}

template <class T, class Less> __device__ constexpr const T &max(const T &a, const T &b, Less less) {
    return less(a, b) ? b : a;
}

template <class T> __device__ constexpr const T &clamp(const T &value, const T &low, const T &high) {
    return value < low ? low : high < value ? high : value;
}

template <class In, class Out> __device__ Out copy(In first, In last, Out out) {
    while (first != last) *out++ = *first++;
    return out;
}

template <class Out, class T> __device__ void fill(Out first, Out last, const T &value) {
    while (first != last) *first++ = value;
}

template <class In, class T> __device__ In lower_bound(In first, In last, const T &value) {
    while (first < last) {
        In middle = first + (last - first) / 2;
        if (*middle < value) first = middle + 1;
        else last = middle;
    }
    return first;
}

template <class In, class T> __device__ In upper_bound(In first, In last, const T &value) {
    while (first < last) {
        In middle = first + (last - first) / 2;
        if (value < *middle) last = middle;
        else first = middle + 1;
    }
    return first;
}

}  // namespace std
