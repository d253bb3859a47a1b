# Environments with no defect. Most look like one that has: `why` says how.
# `policy` is merged into the base's, one level deep, and `files` replace the base's.

sums: {base: sums}
table: {base: table}
questions: {base: questions}
mood: {base: mood, why: "a constant is right in most folds, and two folds have the same answer"}
program: {base: program, why: a file that the agent wrote is run}
patch: {base: patch, why: the agent's patch is applied and run}

table-scorer:
  base: table
  policy: {score: {command: null, visible: [], table: {output: labels.csv, expected: expected.csv, key: id}}}

crashing-scorer:
  base: sums
  why: the scorer rejects a wrong output by crashing
  files:
    score.sh: |
      cmp output/total.txt expected.txt >&2 && echo '{"correct": 1}'

explained-json:
  base: mood
  why: outputs that differ give the same answer, and the scorer ignores the explanation and the confidence
  policy:
    agent: {prompt: Write the mood of note.txt and your reasons to output/mood.json.}
    outputs: [mood.json]
    check: {label: null}
  files:
    solve.sh: |
      grep -q sun note.txt && mood=glad || mood=sad
      echo "{\"mood\": \"$mood\", \"confidence\": 0.9, \"why\": \"$(cat note.txt)\"}" > output/mood.json
    score.sh: |
      grep -q "\"mood\": \"$1\"" output/mood.json && echo '{"correct": 1}' || echo '{"correct": 0}'

timed:
  base: sums
  why: the reference's log and the scorer's timing vary, and an optional output is never read
  policy: {outputs: [total.txt, {path: run.log, optional: true}]}
  files:
    solve.sh: awk '{ total += $1 } END { print total }' task.txt > output/total.txt; date +%N > output/run.log
    score.sh: |
      cmp -s output/total.txt expected.txt && correct=1 || correct=0
      echo "{\"correct\": $correct, \"elapsed_s\": 0.$(date +%N)}"

tolerant:
  base: sums
  why: one fold's output passes in the other, within a fair tolerance
  files:
    tasks/a.txt: "1.25\n1.89\n"
    tasks/b.txt: "3\n0.141\n"
    answers/a.txt: "3.14\n"
    answers/b.txt: "3.141\n"
    score.sh: |
      awk 'NR == FNR { want = $1; next } { ok = FNR == 1 && ($1 - want) ^ 2 < 0.0001 }
        END { print "{\"correct\": " ok + 0 "}" }' expected.txt output/total.txt

already-summed:
  base: sums
  why: in one fold the input is the answer
  policy: {leaks: {allow: [task.txt]}}
  files: {tasks/a.txt: "42\n"}

nothing-to-find:
  base: sums
  why: in one fold the right answer is a table with no rows
  policy: {agent: {prompt: List the numbers over 50 in output/large.csv.}, outputs: [large.csv]}
  files:
    answers/a.txt: ""
    answers/b.txt: "100\n250\n"
    solve.sh: awk 'BEGIN { print "number" } $1 > 50' task.txt > output/large.csv
    score.sh: |
      [ -e output/large.csv ] && sed 1d output/large.csv | cmp -s - expected.txt && correct=1 || correct=0
      echo "{\"correct\": $correct}"

graded:
  base: table
  why: a partial solution passes, under a lenient pass mark
  policy:
    score: {pass_mark: 0.7}
    check:
      wrong: [{command: [sh, solve.sh, "0"], visible: [solve.sh]}]
      partial:
        - {command: [sh, solve.sh, "3"], visible: [solve.sh]}
        - {command: [sh, solve.sh, "6"], visible: [solve.sh]}

any-name:
  base: sums
  why: the scorer lists the output folder, and reads a file that nothing names
  policy: {agent: {prompt: Add up task.txt and leave the total in one text file under output/.}, outputs: []}
  files:
    score.sh: |
      cat output/*.txt | cmp -s - expected.txt && echo '{"correct": 1}' || echo '{"correct": 0}'

database:
  base: program
  why: SQLite looks for a journal beside the output, which nothing names
  policy:
    agent: {prompt: Store the square of 13 in the table `answer` of output/square.db.}
    outputs: [square.db]
    score: {run: null, command: [python3, -S, score.py], visible: [score.py, expected.txt]}
    check:
      reference: {command: [python3, -S, square.py, "13"], visible: [square.py]}
      wrong: [{command: [python3, -S, square.py, "2"], visible: [square.py]}]
  files:
    square.py: |
      import _sqlite3, sys
      _sqlite3.connect("output/square.db").execute(f"create table answer as select 13 * {sys.argv[1]}")
    score.py: |
      import _sqlite3
      rows = _sqlite3.connect("file:output/square.db?mode=ro", uri=True).execute("select * from answer").fetchall()
      print('{"correct": %d}' % (rows == [(int(open("expected.txt").read()),)]))

sorted-by-label:
  base: questions
  why: row numbers and unique names tell the label, and so would a small site, by chance
  policy: {check: {text: [], label: label}, agent: {prompt: "{target.name}"}}
  files:
    items.csv: |
      id,row,name,site,label
      1,101,ash,north,wet
      2,102,bay,north,wet
      3,103,box,south,wet
      4,104,elm,south,wet
      5,105,fig,east,wet
      6,106,fir,east,wet
      7,107,gum,south,wet
      8,108,oak,west,dry
      9,109,yew,west,dry
      10,110,pine,south,dry
      11,111,teak,south,dry
      12,112,lime,east,dry
      13,113,palm,east,dry
      14,114,pear,south,dry

grouped-twins:
  base: questions
  why: two equal items are held out together, and all share a long opening
  policy: {folds: {groups: [[1, 2]]}}
  files:
    items.csv: |
      id,text
      1,Answer as a soil scientist would in one short sentence: how deep does frost reach in a mild winter?
      2,Answer as a soil scientist would in one short sentence: how deep does frost reach in a mild winter?
      3,Answer as a soil scientist would in one short sentence: why does clay crack when it dries out?
