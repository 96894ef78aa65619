/* The values of guards and launch recipes. Types are dynamic, as they are in Python; the C compiler folds them away.
   A division by zero, an overflow or an operand of the wrong type gives WY_ERROR, which every operator passes on. */

#define WY_INLINE static inline __attribute__((unused))

typedef enum { WY_ERROR, WY_NULL, WY_STRING, WY_BOOL, WY_INT, WY_FLOAT } wy_kind;

typedef struct {
    wy_kind kind;
    union {
        int64_t i;
        double f;
        const char *s;
    } as;
} wy_value;

WY_INLINE wy_value wy_make(wy_kind kind, int64_t i) {
    wy_value v;
    v.kind = kind;
    v.as.i = i;
    return v;
}

WY_INLINE wy_value wy_error(void) { return wy_make(WY_ERROR, 0); }
WY_INLINE wy_value wy_null(void) { return wy_make(WY_NULL, 0); }
WY_INLINE wy_value wy_bool(int b) { return wy_make(WY_BOOL, b != 0); }
WY_INLINE wy_value wy_int(int64_t i) { return wy_make(WY_INT, i); }

WY_INLINE wy_value wy_float(double f) {
    wy_value v = wy_make(WY_FLOAT, 0);
    v.as.f = f;
    return v;
}

WY_INLINE wy_value wy_uint(uint64_t u) { return u <= INT64_MAX ? wy_int((int64_t)u) : wy_float((double)u); }

WY_INLINE wy_value wy_string(const char *s) {
    wy_value v = wy_make(s ? WY_STRING : WY_NULL, 0);
    v.as.s = s;
    return v;
}

WY_INLINE int wy_is_number(wy_value v) { return v.kind >= WY_BOOL; }
WY_INLINE int wy_are_numbers(wy_value a, wy_value b) { return wy_is_number(a) && wy_is_number(b); }
WY_INLINE int wy_either(wy_value a, wy_value b, wy_kind kind) { return a.kind == kind || b.kind == kind; }
WY_INLINE int wy_both(wy_value a, wy_value b, wy_kind kind) { return a.kind == kind && b.kind == kind; }
WY_INLINE double wy_double(wy_value v) { return v.kind == WY_FLOAT ? v.as.f : (double)v.as.i; }

WY_INLINE int wy_holds(wy_value v) {
    return v.kind == WY_STRING ? v.as.s[0] != 0 : wy_is_number(v) && wy_double(v) != 0;
}

WY_INLINE wy_value wy_truncate(wy_value v) {
    if (v.kind != WY_FLOAT) return wy_is_number(v) ? wy_int(v.as.i) : wy_error();
    return v.as.f >= -9223372036854775808.0 && v.as.f < 9223372036854775808.0 ? wy_int((int64_t)v.as.f) : wy_error();
}

/* A number without a fraction, as an integer. */
WY_INLINE wy_value wy_whole(wy_value v) {
    wy_value whole = wy_truncate(v);
    return v.kind == WY_FLOAT && (double)whole.as.i != v.as.f ? wy_error() : whole;
}

WY_INLINE wy_value wy_to_float(wy_value v) { return wy_is_number(v) ? wy_float(wy_double(v)) : wy_error(); }
WY_INLINE wy_value wy_plus(wy_value v) { return v.kind == WY_FLOAT ? v : wy_truncate(v); }
WY_INLINE wy_value wy_not(wy_value v) { return v.kind == WY_ERROR ? v : wy_bool(!wy_holds(v)); }

#define WY_ROUNDING(name, step)                                         \
    WY_INLINE wy_value name(wy_value v) {                               \
        wy_value whole = wy_truncate(v);                                \
        if (v.kind != WY_FLOAT || whole.kind == WY_ERROR) return whole; \
        double rest = v.as.f - (double)whole.as.i;                      \
        return wy_int(whole.as.i + (step));                             \
    }
WY_ROUNDING(wy_ceil, rest > 0)
WY_ROUNDING(wy_floor, -(rest < 0))
WY_ROUNDING(wy_round, (rest >= 0.5) - (rest <= -0.5))

#define WY_ARITHMETIC(name, op, overflows)                                            \
    WY_INLINE wy_value name(wy_value a, wy_value b) {                                 \
        int64_t result;                                                               \
        if (!wy_are_numbers(a, b)) return wy_error();                                 \
        if (wy_either(a, b, WY_FLOAT)) return wy_float(wy_double(a) op wy_double(b)); \
        return overflows(a.as.i, b.as.i, &result) ? wy_error() : wy_int(result);      \
    }
WY_ARITHMETIC(wy_sum, +, __builtin_add_overflow)
WY_ARITHMETIC(wy_subtract, -, __builtin_sub_overflow)
WY_ARITHMETIC(wy_product, *, __builtin_mul_overflow)

WY_INLINE wy_value wy_negate(wy_value v) { return v.kind == WY_FLOAT ? wy_float(-v.as.f) : wy_subtract(wy_int(0), v); }
WY_INLINE wy_value wy_add(wy_value a, wy_value b) {
    return wy_both(a, b, WY_BOOL) ? wy_bool(a.as.i || b.as.i) : wy_sum(a, b);
}

WY_INLINE wy_value wy_multiply(wy_value a, wy_value b) {
    return wy_both(a, b, WY_BOOL) ? wy_bool(a.as.i && b.as.i) : wy_product(a, b);
}

WY_INLINE wy_value wy_divide(wy_value a, wy_value b) {
    if (!wy_are_numbers(a, b)) return wy_error();
    if (wy_either(a, b, WY_FLOAT)) return wy_float(wy_double(a) / wy_double(b));
    return b.as.i == 0 ? wy_error() : b.as.i == -1 ? wy_negate(a) : wy_int(a.as.i / b.as.i);
}

/* On doubles this is fmod, by long division in base two, so that programs need not link libm. */
WY_INLINE wy_value wy_remainder(wy_value a, wy_value b) {
    if (!wy_are_numbers(a, b) || wy_double(b) == 0) return wy_error();
    if (!wy_either(a, b, WY_FLOAT)) return wy_int(b.as.i == -1 ? 0 : a.as.i % b.as.i);
    double rest = __builtin_fabs(wy_double(a)), unit = __builtin_fabs(wy_double(b)), step = unit;
    if (__builtin_isinf(rest)) return wy_error();
    if (__builtin_isnan(unit)) return wy_float(unit);
    while (step * 2 <= rest) step *= 2;
    for (; rest >= unit; step /= 2) rest -= rest >= step ? step : 0;
    return wy_float(wy_double(a) < 0 ? -rest : rest);
}

WY_INLINE int wy_opposed(wy_value rest, wy_value b) {
    return wy_holds(rest) && (wy_double(rest) < 0) != (wy_double(b) < 0);
}

WY_INLINE wy_value wy_floor_mod(wy_value a, wy_value b) {
    wy_value rest = wy_remainder(a, b);
    return wy_opposed(rest, b) ? wy_sum(rest, b) : rest;
}

WY_INLINE wy_value wy_floor_divide(wy_value a, wy_value b) {
    wy_value rest = wy_remainder(a, b), quotient = wy_divide(wy_subtract(a, rest), b);
    if (quotient.kind == WY_FLOAT && __builtin_fabs(quotient.as.f) < 4e18) quotient = wy_to_float(wy_round(quotient));
    return wy_subtract(quotient, wy_int(wy_opposed(rest, b)));
}

WY_INLINE wy_value wy_div_ceil(wy_value a, wy_value b) {
    if (wy_either(a, b, WY_FLOAT)) return wy_negate(wy_floor_divide(wy_negate(a), b));
    wy_value rest = wy_remainder(a, b);
    return wy_sum(wy_divide(a, b), wy_int(wy_holds(rest) && !wy_opposed(rest, b)));
}

#define WY_COMPARISON(name, op, unlike)                                                              \
    WY_INLINE wy_value name(wy_value a, wy_value b) {                                                \
        if (wy_either(a, b, WY_ERROR)) return wy_error();                                            \
        if (wy_both(a, b, WY_STRING)) return wy_bool(strcmp(a.as.s, b.as.s) op 0);                   \
        if (!wy_are_numbers(a, b)) return unlike;                                                    \
        return wy_bool(wy_either(a, b, WY_FLOAT) ? wy_double(a) op wy_double(b) : a.as.i op b.as.i); \
    }
WY_COMPARISON(wy_equal, ==, wy_bool(wy_both(a, b, WY_NULL)))
WY_COMPARISON(wy_unequal, !=, wy_bool(!wy_both(a, b, WY_NULL)))
WY_COMPARISON(wy_less, <, wy_error())
WY_COMPARISON(wy_greater, >, wy_error())
WY_COMPARISON(wy_at_most, <=, wy_error())
WY_COMPARISON(wy_at_least, >=, wy_error())

WY_INLINE wy_value wy_min(wy_value a, wy_value b) {
    return wy_are_numbers(a, b) ? wy_plus(wy_holds(wy_less(b, a)) ? b : a) : wy_error();
}
WY_INLINE wy_value wy_max(wy_value a, wy_value b) {
    return wy_are_numbers(a, b) ? wy_plus(wy_holds(wy_less(a, b)) ? b : a) : wy_error();
}
WY_INLINE wy_value wy_and(wy_value a, wy_value b) {
    return wy_either(a, b, WY_ERROR) ? wy_error() : wy_bool(wy_holds(a) && wy_holds(b));
}
WY_INLINE wy_value wy_or(wy_value a, wy_value b) {
    return wy_either(a, b, WY_ERROR) ? wy_error() : wy_bool(wy_holds(a) || wy_holds(b));
}

#define WY_BITWISE(name, result)                                  \
    WY_INLINE wy_value name(wy_value a, wy_value b) {             \
        a = wy_whole(a), b = wy_whole(b);                         \
        return wy_either(a, b, WY_ERROR) ? wy_error() : (result); \
    }
WY_BITWISE(wy_bit_and, wy_int(a.as.i & b.as.i))
WY_BITWISE(wy_bit_or, wy_int(a.as.i | b.as.i))
WY_BITWISE(wy_bit_xor, wy_int(a.as.i ^ b.as.i))
WY_BITWISE(wy_shift_right, b.as.i < 0 ? wy_error() : wy_int(a.as.i >> (b.as.i < 63 ? b.as.i : 63)))

WY_INLINE wy_value wy_doubled(wy_value v, int64_t times) {
    for (int64_t done = 0; done < times && done < 64; done++) v = wy_sum(v, v);
    return times < 0 ? wy_error() : v;
}
WY_BITWISE(wy_shift_left, wy_doubled(a, b.as.i))

WY_INLINE wy_value wy_next_power_of_2(wy_value v) {
    v = wy_whole(v);
    if (v.kind == WY_ERROR || v.as.i > INT64_C(1) << 62) return wy_error();
    return wy_int(v.as.i <= 1 ? 1 : INT64_C(1) << (64 - __builtin_clzll((uint64_t)v.as.i - 1)));
}

/* Every option has been evaluated, but the error of one that is not chosen goes nowhere. */
WY_INLINE wy_value wy_select(wy_value index, int count, const wy_value *options) {
    index = wy_whole(index);
    return index.kind == WY_ERROR || index.as.i < 0 || index.as.i >= count ? wy_error() : options[index.as.i];
}

#define WY_SELECT(index, count, ...)              \
    __extension__({                               \
        const wy_value options[] = {__VA_ARGS__}; \
        wy_select(index, count, options);         \
    })

WY_INLINE wy_value wy_axis(const warpyard_array *a, const int64_t *values, int axis) {
    return axis < -a->rank || axis >= a->rank ? wy_error() : wy_int(values[axis < 0 ? axis + a->rank : axis]);
}

WY_INLINE wy_value wy_numel(const warpyard_array *a) {
    wy_value count = wy_int(1);
    for (int axis = 0; axis < a->rank; axis++) count = wy_product(count, wy_int(a->shape[axis]));
    return count;
}

WY_INLINE wy_value wy_extent(const warpyard_array *a) {
    wy_value count = wy_int(1);
    for (int axis = 0; axis < a->rank; axis++) {
        wy_value reach = wy_product(wy_int(a->shape[axis] - 1), wy_int(a->strides[axis]));
        count = wy_sum(count, wy_max(reach, wy_negate(reach)));
    }
    return wy_holds(wy_numel(a)) ? count : wy_numel(a);
}

WY_INLINE wy_value wy_contiguous(const warpyard_array *a) {
    warpyard_array dense = warpyard_strided(a->data, a->rank, a->shape, NULL);
    for (int axis = 0; axis < a->rank; axis++)
        if (a->shape[axis] != 1 && a->strides[axis] != dense.strides[axis]) return wy_not(wy_numel(a));
    return wy_bool(1);
}

WY_INLINE wy_value wy_alignment(uint64_t address) { return wy_int(INT64_C(1) << __builtin_ctzll(address | 256)); }

/* The bits of `value` in a narrow float, rounded to nearest even. Beyond `largest` it becomes `overflow`.
   Adding 2^(52 + e) to a magnitude makes the hardware round it to a multiple of 2^e, and leaves the multiple in the low
   bits. */
WY_INLINE uint64_t wy_narrow(double value, int exponent_bits, int mantissa_bits, uint64_t largest, uint64_t overflow) {
    uint64_t bits, sum_bits;
    memcpy(&bits, &value, 8);
    uint64_t sign = bits >> 63 << (exponent_bits + mantissa_bits);
    if (value != value) return sign | ((UINT64_C(1) << (exponent_bits + mantissa_bits)) - 1);
    int lowest = 2 - (1 << (exponent_bits - 1)), exponent = (int)(bits >> 52 & 2047) - 1023;
    if (exponent > 200) return sign | overflow;
    if (exponent < lowest) exponent = lowest;
    uint64_t magic_bits = (uint64_t)(exponent - mantissa_bits + 52 + 1023) << 52;
    double sum;
    memcpy(&sum, &magic_bits, 8);
    sum += __builtin_fabs(value);
    memcpy(&sum_bits, &sum, 8);
    uint64_t code = ((uint64_t)(exponent - lowest) << mantissa_bits) + (sum_bits - magic_bits);
    return sign | (code > largest ? overflow : code);
}
