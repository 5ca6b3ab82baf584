#!/bin/sh
# Stands in for an agent: it reads its prompt, edits its workspace, and says what it did.
cat > /dev/null
echo 'Hello, world' > src/greeting.txt
echo 'I corrected "Helo" in src/greeting.txt.'
