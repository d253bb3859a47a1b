# The healthy environments that the others vary. Each has a `policy` and its project's `files`.

sums: # add up a file of numbers
  policy:
    folds: {items: [a, b]}
    visible: [{from: "tasks/{target.id}.txt", to: task.txt}]
    answers: ["answers/{held.id}.txt"]
    agent: {command: ["true"], prompt: Add up task.txt and write the total to output/total.txt.}
    outputs: [total.txt]
    score:
      command: [sh, score.sh]
      visible: [score.sh, {from: "answers/{target.id}.txt", to: expected.txt}]
      metric: correct
      pass_mark: 1
    check: {reference: {command: [sh, solve.sh], visible: [solve.sh]}}
  files:
    tasks/a.txt: "12\n30\n"
    tasks/b.txt: "100\n7\n250\n"
    answers/a.txt: "42\n"
    answers/b.txt: "357\n"
    solve.sh: awk '{ total += $1 } END { print total }' task.txt > output/total.txt
    score.sh: |
      cmp -s output/total.txt expected.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

table: # label each row of a CSV file
  policy:
    visible: [readings.csv]
    answers: [expected.csv]
    agent: {command: ["true"], prompt: Label each reading wet or dry in output/labels.csv.}
    outputs: [labels.csv]
    score: {command: [sh, score.sh], visible: [score.sh, expected.csv], metric: accuracy, pass_mark: 0.9}
    check: {reference: {command: [sh, solve.sh, "99"], visible: [solve.sh]}}
  files:
    readings.csv: "id,moisture\n1,41\n2,8\n3,35\n4,52\n5,11\n6,4\n7,47\n8,13\n"
    expected.csv: "id,label\n1,wet\n2,dry\n3,wet\n4,wet\n5,dry\n6,dry\n7,wet\n8,dry\n"
    solve.sh: | # labels the first $1 rows rightly, and the rest wrongly
      awk -F, -v right="$1" 'NR == 1 { print "id,label"; next }
        { print $1 "," (($2 > 20) == (NR - 1 <= right) ? "wet" : "dry") }' readings.csv > output/labels.csv
    score.sh: |
      awk -F, 'NR == FNR { want[$1] = $2; rows = NR - 1; next }
        FNR > 1 && ($1 in want) && !seen[$1]++ && want[$1] == $2 { right++ }
        END { printf "{\"accuracy\": %g}\n", right / rows }' expected.csv output/labels.csv

mood: # answer with one of two labels
  policy:
    folds: {items: [{id: 1, mood: glad}, {id: 2, mood: sad}, {id: 3, mood: glad}]}
    visible: [{from: "notes/{target.id}.txt", to: note.txt}]
    agent: {command: ["true"], prompt: Write the mood of note.txt to output/mood.txt.}
    outputs: [mood.txt]
    score: {command: [sh, score.sh, "{target.mood}"], visible: [score.sh], metric: correct, pass_mark: 1}
    check: {reference: {command: [sh, solve.sh], visible: [solve.sh]}, label: mood}
  files:
    notes/1.txt: The sun is out.
    notes/2.txt: The cellar has flooded.
    notes/3.txt: We had sun all week.
    solve.sh: if grep -q sun note.txt; then echo glad; else echo sad; fi > output/mood.txt
    score.sh: |
      [ "$(cat output/mood.txt)" = "$1" ] && echo '{"correct": 1}' || echo '{"correct": 0}'

program: # write a program, which is run before the scorer
  policy:
    answers: [expected.txt]
    tools: [python3]
    agent: {command: ["true"], prompt: Write output/square.py. It prints the square of its argument.}
    outputs: [square.py]
    score:
      run: {command: [python3, -S, output/square.py, "13"]}
      command: [sh, score.sh]
      visible: [score.sh, expected.txt]
      metric: correct
      pass_mark: 1
    check: {reference: {command: [cp, square.py, output], visible: [square.py]}}
  files:
    expected.txt: "169\n"
    square.py: |
      import sys
      def square(n):
          return n * n
      if __name__ == "__main__":
          print(square(int(sys.argv[1])))
    score.sh: |
      cmp -s run/stdout expected.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

patch: # mend a module, whose hidden test is run on a patched copy
  policy:
    visible: [repo]
    answers: [fix.patch]
    tools: [python3]
    agent: {command: ["true"], prompt: Mend double() in repo/ and write the patch to output/fix.patch.}
    outputs: [fix.patch]
    score:
      run: {command: [sh, -c, "cp -r repo /tmp && cd /tmp/repo && patch -sp1 < /workspace/output/fix.patch && python3 -Sc 'import sums; print(sums.double(21))'"]}
      command: [sh, score.sh]
      visible: [score.sh]
      metric: correct
      pass_mark: 1
    check: {reference: {command: [cp, fix.patch, output], visible: [fix.patch]}}
  files:
    repo/sums.py: "def double(n):\n    return n + 2\n"
    fix.patch: "--- a/sums.py\n+++ b/sums.py\n@@ -1,2 +1,2 @@\n def double(n):\n-    return n + 2\n+    return n * 2\n"
    score.sh: |
      [ "$(cat run/stdout)" = 42 ] && echo '{"correct": 1}' || echo '{"correct": 0}'

questions: # items alone, with no scorer
  policy:
    folds: {items: items.csv}
    agent: {command: ["true"], prompt: "{target.text}"}
    check: {text: [text]}
  files:
    items.csv: |
      id,split,text
      1,train,How deep must a probe sit to stay clear of frost?
      2,train,Which soils hold the most water after a week of drought?
      3,test,Why does clay crack when it dries?
