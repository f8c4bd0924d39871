# history.csv alone, which every run has.
kind: csv
