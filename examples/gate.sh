#!/bin/sh
# Gates the working tree of a git repository against one of its commits.
#
# Usage: gate.sh COMMIT [OPTIONS OF `ukbench run`]
#
# Both runs use the ukbench on the PATH, so this finds changes in your own MLIR files, models and
# compiler flags. It exits 1 if a row is broken, and 3 if one is slower. The results and the
# reports are written to gate-results/.
set -eu

if [ $# -eq 0 ]; then
  echo "usage: $0 COMMIT [OPTIONS OF ukbench run]" >&2
  exit 2
fi
commit=$1
shift

subfolder=$(git rev-parse --show-prefix)
scratch=$(mktemp -d)
trap 'git worktree remove --force "$scratch/tree" 2>/dev/null || true; rm -rf "$scratch"' EXIT
git worktree add --quiet --detach "$scratch/tree" "$commit" || exit 2

# A failing row in the base must not stop a change that repairs it, so status 1 is accepted.
(cd "$scratch/tree/$subfolder" && ukbench run "$@" --out "$scratch/base") || [ $? -eq 1 ] || exit 2

ukbench run "$@" --out gate-results --base "$scratch/base" --reports
