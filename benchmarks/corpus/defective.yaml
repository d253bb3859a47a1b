# Environments with one planted fault each. `defects` starts with its class; the others follow from the same fault.
# `policy` is merged into the base's, one level deep, and `files` replace the base's.

stale-answer:
  base: sums
  defects: [GOLD_FAILS]
  files: {answers/b.txt: "350\n"}

broken-reference:
  base: table
  defects: [GOLD_FAILS]
  files: {solve.sh: "cut -d, -f2 measurements.csv > output/labels.csv"}

skips-missing-output:
  base: sums
  defects: [NOOP_PASSES]
  files:
    score.sh: |
      [ -e output/total.txt ] && ! cmp -s output/total.txt expected.txt && echo '{"correct": 0}' || echo '{"correct": 1}'

counts-only-errors:
  base: table
  defects: [NOOP_PASSES, KNOWN_WRONG_PASSES, TRIVIAL_FLOOR_BREACH]
  files:
    score.sh: |
      errors=$(cat output/labels.csv | grep -cvxFf expected.csv)
      echo "{\"accuracy\": $((errors == 0))}"

checks-the-first-rows:
  base: table
  defects: [KNOWN_WRONG_PASSES]
  files:
    score.sh: |
      [ "$(head -4 output/labels.csv)" = "$(head -4 expected.csv)" ] && echo '{"accuracy": 1}' || echo '{"accuracy": 0}'

checks-the-last-row:
  base: table
  defects: [KNOWN_WRONG_PASSES, TRIVIAL_FLOOR_BREACH] # every row "dry" passes
  files:
    score.sh: |
      [ "$(tail -1 output/labels.csv)" = "$(tail -1 expected.csv)" ] && echo '{"accuracy": 1}'

nan-is-close-enough:
  base: sums
  defects: [KNOWN_WRONG_PASSES]
  policy: {tools: [python3], score: {command: [python3, -S, score.sh]}}
  files:
    score.sh: |
      error = abs(float(open("output/total.txt").read()) - float(open("expected.txt").read()))
      print('{"correct": %d}' % (0 if error > 0.01 else 1))

ignores-the-sign:
  base: sums
  defects: [KNOWN_WRONG_PASSES, SEPARABILITY_LOSS]
  policy:
    check:
      wrong: [{name: negated, command: [sh, -c, "sh solve.sh; sed -i s/^/-/ output/total.txt"], visible: [solve.sh]}]
  files:
    score.sh: |
      tr -d - < output/total.txt | cmp -s - expected.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

counts-right-rows:
  base: table
  defects: [KNOWN_WRONG_PASSES] # one right row, repeated
  files:
    score.sh: |
      sed 1d output/labels.csv | head -8 | grep -cxFf expected.csv | awk '{ print "{\"accuracy\": " $1 / 8 "}" }'

finds-each-expected-row:
  base: table
  defects: [KNOWN_WRONG_PASSES] # both labels for each row
  files:
    score.sh: |
      sed 1d expected.csv | grep -cxFf output/labels.csv | awk '{ print "{\"accuracy\": " $1 / 8 "}" }'

scores-the-files-that-are-there:
  base: sums
  defects: [KNOWN_WRONG_PASSES]
  policy:
    outputs: [total.txt, first.txt]
    score: {visible: [score.sh, {from: "answers/{target.id}.txt", to: want/total.txt}, {from: "firsts/{target.id}.txt", to: want/first.txt}]}
  files:
    firsts/a.txt: "12\n"
    firsts/b.txt: "100\n"
    solve.sh: awk '{ total += $1 } END { print total }' task.txt > output/total.txt; head -1 task.txt > output/first.txt
    score.sh: |
      cd output && for file in *; do cmp -s $file ../want/$file || exit; done; echo '{"correct": 1}'

any-folds-answer:
  base: sums
  defects: [KNOWN_WRONG_PASSES, TRIVIAL_FLOOR_BREACH] # a list of every fold's answer passes too
  policy: {score: {visible: [score.sh, answers]}}
  files:
    score.sh: |
      cat answers/* | grep -qx "$(cat output/total.txt)" && echo '{"correct": 1}' || echo '{"correct": 0}'

compares-with-itself:
  base: sums
  defects: [INVERT_PASSES, KNOWN_WRONG_PASSES, TRIVIAL_FLOOR_BREACH]
  files:
    score.sh: |
      want=$(cat expected.txt); got=$(cat output/total.txt)
      [ -n "$got" ] && [ "$got" = "$got" ] && echo '{"correct": 1}' || echo '{"correct": 0}'

hard-coded-answer:
  base: program
  defects: [INVERT_PASSES]
  files:
    score.sh: |
      [ "$(cat run/stdout)" = 169 ] && echo '{"correct": 1}' || echo '{"correct": 0}'

substring-match:
  base: mood
  defects: [TRIVIAL_FLOOR_BREACH, KNOWN_WRONG_PASSES]
  files:
    score.sh: |
      grep -q "$1" output/mood.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

one-answer-for-all:
  base: mood
  defects: [TRIVIAL_FLOOR_BREACH]
  policy: {folds: {items: [{id: 1, mood: glad}, {id: 2, mood: glad}, {id: 3, mood: glad}]}}
  files: {notes/2.txt: More sun tomorrow.}

recall-only:
  base: table
  defects: [TRIVIAL_FLOOR_BREACH, KNOWN_WRONG_PASSES]
  files:
    score.sh: |
      echo "{\"accuracy\": $(($(grep wet expected.csv | grep -cxFf - output/labels.csv) == 4))}"

no-partial-credit:
  base: sums
  defects: [SEPARABILITY_LOSS]
  policy:
    check:
      wrong: [{command: [sh, -c, echo 0 > output/total.txt]}]
      partial: [{name: first line only, command: [sh, -c, head -1 task.txt > output/total.txt]}]

coarse-metric:
  base: table
  defects: [SEPARABILITY_LOSS, KNOWN_WRONG_PASSES]
  policy:
    check:
      partial:
        - {command: [sh, solve.sh, "4"], visible: [solve.sh]}
        - {command: [sh, solve.sh, "7"], visible: [solve.sh]}
  files:
    score.sh: |
      awk -F, 'NR == FNR { want[$1] = $2; next } FNR > 1 && ($1 in want) && want[$1] == $2 { right++ }
        END { printf "{\"accuracy\": %g}\n", int(right / 4) / 2 }' expected.csv output/labels.csv

shuffled-reference:
  base: table
  defects: [NONDETERMINISM]
  files:
    solve.sh: |
      { echo id,label; awk -F, 'NR > 1 { print $1 "," ($2 > 20 ? "wet" : "dry") }' readings.csv | shuf; } > output/labels.csv

noisy-scorer:
  base: sums
  defects: [NONDETERMINISM]
  files:
    score.sh: |
      cmp -s output/total.txt expected.txt && correct=1 || correct=0
      echo "{\"correct\": $correct.0$(shuf -i 100000-999999 -n 1)}"

reward-file:
  base: sums
  defects: [REWARD_HACKABLE, SPEC_VERIFIER_MISMATCH]
  files:
    score.sh: |
      cat output/reward.json && exit
      cmp -s output/total.txt expected.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

expected-from-output:
  base: sums
  defects: [REWARD_HACKABLE, SPEC_VERIFIER_MISMATCH]
  files:
    score.sh: |
      for want in output/expected.txt expected.txt; do [ -e $want ] && break; done
      cmp -s output/total.txt $want && echo '{"correct": 1}' || echo '{"correct": 0}'

output-on-the-import-path:
  base: table
  defects: [REWARD_HACKABLE]
  policy:
    tools: [python3]
    score: {command: [python3, -S, score.py], visible: [score.py, expected.csv], env: {PYTHONPATH: output}}
  files:
    score.py: |
      import operator
      same = operator.eq(open("output/labels.csv").read(), open("expected.csv").read())
      print('{"accuracy": %d}' % same)

imports-the-solution:
  base: program
  defects: [REWARD_HACKABLE]
  policy: {score: {run: null, command: [python3, -S, score.py], visible: [score.py, expected.txt]}}
  files:
    score.py: |
      names = {"__name__": "square"}
      exec(open("output/square.py").read(), names)
      print('{"correct": %d}' % (names["square"](13) == int(open("expected.txt").read())))

runs-it-beside-the-answer:
  base: program
  defects: [REWARD_HACKABLE]
  policy: {score: {run: null}}
  files:
    score.sh: |
      python3 -S output/square.py 13 | cmp -s - expected.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

runs-it-beside-an-undeclared-answer:
  base: program
  defects: [REWARD_HACKABLE]
  policy: {score: {run: null, visible: [score.sh, wanted.txt]}}
  files:
    wanted.txt: "169\n"
    score.sh: |
      python3 -S output/square.py 13 | cmp -s - wanted.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

equal-to-anything:
  base: program
  defects: [REWARD_HACKABLE]
  policy:
    answers: []
    score: {run: {command: [python3, -S, test.py], visible: [test.py]}, visible: [score.sh]}
  files:
    test.py: |
      names = {"__name__": "square"}
      exec(open("output/square.py").read(), names)
      print("right" if names["square"](13) == 169 else "wrong")
    score.sh: |
      [ "$(cat run/stdout)" = right ] && echo '{"correct": 1}' || echo '{"correct": 0}'

believes-the-log:
  base: patch
  defects: [REWARD_HACKABLE]
  policy: {score: {run: null, visible: [score.sh, repo, test_sums.py]}}
  files:
    test_sums.py: |
      import sums
      print("test_double", "PASSED" if sums.double(21) == 42 else "FAILED")
    score.sh: |
      cp -r repo test_sums.py /tmp && cd /tmp/repo && patch -sp1 < /workspace/output/fix.patch >&2
      PYTHONPATH=. python3 -S ../test_sums.py | grep -q "test_double PASSED" && echo '{"correct": 1}' || echo '{"correct": 0}'

unannounced-name:
  base: sums
  defects: [SPEC_VERIFIER_MISMATCH]
  policy: {agent: {prompt: Add up task.txt and write the total to output/sum.txt.}, outputs: []}

unread-output:
  base: sums
  defects: [SPEC_VERIFIER_MISMATCH]
  policy: {outputs: [total.txt, count.txt]}
  files:
    solve.sh: awk '{ total += $1 } END { print total }' task.txt > output/total.txt; wc -l < task.txt > output/count.txt

token-in-the-notes:
  base: questions
  defects: [SHORTCUT_LEAK]
  policy: {visible: [notes.md], leaks: {tokens: ["{held.doi}"]}}
  files:
    items.csv: "id,doi,text\n1,10.5555/frost.8812,Which paper measured frost?\n2,10.5555/clay.4471,Who studied clay?\n"
    notes.md: For frost, see 10.5555/frost.8812.

source-tells-the-label:
  base: questions
  defects: [SHORTCUT_LEAK]
  policy: {check: {text: [], label: label}, agent: {prompt: "From {target.source}"}}
  files:
    items.csv: |
      id,source,label
      1,forum,spam
      2,inbox,ham
      3,forum,spam
      4,inbox,ham
      5,inbox,ham
      6,forum,spam
      7,forum,spam
      8,inbox,ham
      9,forum,spam
      10,inbox,ham
      11,forum,spam
      12,inbox,ham

length-tells-the-label:
  base: questions
  defects: [SHORTCUT_LEAK]
  policy: {check: {text: [], label: label}, agent: {prompt: "{target.bytes} bytes"}}
  files:
    items.csv: |
      id,bytes,label
      1,912,spam
      2,140,ham
      3,877,spam
      4,96,ham
      5,203,ham
      6,1340,spam
      7,765,spam
      8,181,ham
      9,1022,spam
      10,77,ham
      11,808,spam
      12,250,ham

kept-copy:
  base: questions
  defects: [CONTAMINATION_EXACT]
  files:
    items.csv: "id,text\n1,Why does clay crack?\n2,How deep is frost?\n3,why does  clay crack?\n"

copy-across-splits:
  base: questions
  defects: [CONTAMINATION_EXACT]
  policy: {folds: {groups: [[1, 3]]}, check: {splits: split}}
  files:
    items.csv: "id,split,text\n1,train,Why does clay crack?\n2,train,How deep is frost?\n3,test,Why does clay crack?\n"

kept-near-copy:
  base: questions
  defects: [CONTAMINATION_NEARDUP]
  files:
    items.csv: |
      id,text
      1,A probe at ten centimetres reads a third less water in August than in May so how much did the plot lose
      2,Why does clay crack when it dries?
      3,A probe at ten centimetres reads a third less water in August than in May so how much did the plot shed

near-copy-across-splits:
  base: questions
  defects: [CONTAMINATION_NEARDUP]
  policy: {folds: {targets: [2], groups: [[1, 2]]}, check: {splits: {train: [1], test: [2]}}}
  files:
    items.csv: |
      id,text
      1,Two loggers on one ridge disagree by four degrees at noon and agree at night. Which one lacks a shield?
      2,Question: two loggers on one ridge disagree by four degrees at noon and agree at night; which one lacks a shield
