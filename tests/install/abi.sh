#!/usr/bin/env bash
# Usage: abi.sh BUILD [--update]
# Compares the library's symbols with exports.txt and the headers' layout with abi.txt, or adds to
# the two. To change what no release has had yet, first delete its lines from abi.txt.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"

nm -D --defined-only --format=posix "$build/libweft.so" | cut -d ' ' -f 1 | sort >exports.txt
awk -f "$here/layout.awk" "$source"/include/weft/*.h >layout.c
"$CC" -std=c11 "${headers[@]}" layout.c -o layout
./layout >abi.txt

sed -n 's/^function [^(]*[ *]\(weft_[a-z0-9_]*\)(.*/\1/p' abi.txt | sort >declared.txt
diff declared.txt exports.txt || fail "The library (>) must export just what the headers (<) declare."

# What was listed stays, unless the major version has changed.
if grep -qxF "$(grep WEFT_VERSION_MAJOR abi.txt)" "$here/abi.txt"; then
  ! grep -vxF -f abi.txt "$here/abi.txt" ||
    fail "These have changed or gone, which breaks programs that were built with them."
fi

for list in exports.txt abi.txt; do
  [[ ${2:-} != --update ]] || cp $list "$here"
  diff -u "$here/$list" $list ||
    fail "The public interface has grown. If that is meant, run" \
      "  tests/install/abi.sh $build --update"
done
