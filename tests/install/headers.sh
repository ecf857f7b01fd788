#!/usr/bin/env bash
# Each public header compiles alone as C11 and as C++11, and C++20 can link every function.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
cxx=("${CXX:-c++}" "${strict[@]}" "${headers[@]}")

for path in "$source"/include/weft/*.h; do
  name=weft/${path##*/}
  # Twice, for its guard. ISO C forbids a file that has only macros.
  printf '#include <%s>\n#include <%s>\nint main(void) { return 0; }\n' "$name" "$name" >alone
  "$CC" -std=c11 "${strict[@]}" "${headers[@]}" -fsyntax-only -x c alone
  "${cxx[@]}" -std=c++11 -fsyntax-only -x c++ alone
  [[ $name == weft/weft.h ]] || grep -qF "<$name>" "$source/include/weft/weft.h" ||
    fail "weft.h does not include $name."
done

cat >program.cpp <<END
#include <string>
#include <weft/weft.h>

$(sed 's/.*/auto *address_of_& = \&&;/' "$here/exports.txt")

int main() {
    using std::to_string;
    return weft_version() != to_string(WEFT_VERSION_MAJOR) + "." + to_string(WEFT_VERSION_MINOR) +
                                 "." + to_string(WEFT_VERSION_PATCH);
}
END
"${cxx[@]}" -std=c++20 program.cpp "${library[@]}" -o program
./program || fail "The library's version is not that of the headers."
