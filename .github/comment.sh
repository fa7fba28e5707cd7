#!/usr/bin/env bash
# Usage: comment.sh COMMIT REPORT. Keeps one comment on each open pull request whose head is COMMIT.
# The pull request is found from the commit: a number in the artifact would be the fork's to choose.
set -euo pipefail
commit=$1 report=$2
mark='<!-- convkit-check -->'
api='repos/{owner}/{repo}'

body=$(mktemp)
trap 'rm "$body"' EXIT
{
    printf '%s\n### convkit check of %s\n\n' "$mark" "${commit:0:8}"
    if [ -s "$report" ] && [ ! -L "$report" ]; then
        head -c 64000 "$report"
    else
        echo '**Not measured: the check could not run.** Its log says why.'
    fi
} > "$body"

numbers=$(gh api "$api/pulls?state=open&per_page=100" --paginate --jq ".[] | select(.head.sha == \"$commit\") | .number")
for number in $numbers; do
    ours=$(gh api "$api/issues/$number/comments?per_page=100" --paginate \
        --jq ".[] | select(.user.login == \"github-actions[bot]\" and (.body | startswith(\"$mark\"))) | .id")
    if [ -n "$ours" ]; then
        gh api "$api/issues/comments/${ours%%$'\n'*}" --method PATCH --field "body=@$body" --silent
    else
        gh api "$api/issues/$number/comments" --method POST --field "body=@$body" --silent
    fi
done
