/* A failed assertion prints its text and place, and stops the kernel. As in the standard, there is no include guard. */
#undef assert

#ifdef __cplusplus
extern "C"
#endif
void __assertfail(const char *, const char *, unsigned, const char *, __SIZE_TYPE__);

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assertfail(#__VA_ARGS__, __FILE__, __LINE__, __func__, 1))
#endif

#if !defined(__cplusplus) && __STDC_VERSION__ < 202311L && !defined(static_assert)
#define static_assert _Static_assert
#endif
