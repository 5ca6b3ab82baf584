#!/usr/bin/env bash
# What an auditor does with the key, the export and the clone that work.sh left: `audit.sh DIR`.
set -euo pipefail
cd "${1:?name the directory that work.sh made}"

stateledger verify export --trust ledger.key --rules shipped --repository clone.git \
    --report report.html

stateledger restore export copy --trust ledger.key
stateledger tasks typo --ledger copy
