#!/usr/bin/env bash
# Usage: scripts/show-passes.sh FOLDER [PLAN]
# Lists the operators that each pass removed and added, from the folder that --dump-ir wrote.
set -euo pipefail
(($# >= 1)) || { echo "Usage: $0 FOLDER [PLAN]" >&2 && exit 2; }

plan=$1/plan${2:-1}
[[ -f $plan-0-input.txt ]] || { echo "$plan-0-input.txt is missing." >&2 && exit 1; }

operators() {
  awk -F ' = ' 'match($2, /^[a-z_0-9]+\(/) { print substr($2, 1, RLENGTH - 1) }' "$1" | sort
}

# Turns lines into "2 add, 1 mul".
tally() {
  uniq -c | awk '{ printf "%s%d %s", (NR > 1 ? ", " : ""), $1, $2 }'
}

before=$plan-0-input.txt
printf '%-19s%s nodes\n' input "$(operators "$before" | wc -l)"
while read -r after; do
  pass=${after#"$plan"-*-}
  removed=$(comm -23 <(operators "$before") <(operators "$after") | tally)
  added=$(comm -13 <(operators "$before") <(operators "$after") | tally)
  if cmp -s "$before" "$after"; then
    summary=unchanged
  elif [[ -z $removed$added ]]; then
    summary="kept every node, but changed their order, memory or placement"
  else
    summary="${removed:+removed $removed}${removed:+${added:+$'\n'$(printf '%19s' '')}}${added:+added $added}"
  fi
  printf '%-19s%s\n' "${pass%.txt}" "$summary"
  before=$after
done < <(printf '%s\n' "$plan"-*.txt | sort -V | tail -n +2)
