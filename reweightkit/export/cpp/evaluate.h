#ifdef __CLING__
// ROOT's interpreter optimises only the input that holds this pragma, and would put off compiling
// an inline function until a later input uses it.
#pragma cling optimize(3)
__attribute__((used, noinline))
#endif
inline Outcome evaluate(const Event& event, std::size_t output) {
  return model().evaluate(event, output);
}
