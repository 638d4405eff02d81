format: jb-book
root: book/intro
parts:
  - caption: Start here
    chapters:
      - file: notebooks/00_primer
  - caption: "Part I: the paper, repeated"
    chapters:
      - file: notebooks/01_scene
      - file: notebooks/02_kitchens
      - file: notebooks/03_ranking
      - file: notebooks/04_goals
      - file: notebooks/05_monitor
      - file: notebooks/06_probe
  - caption: "Part II: what it left open"
    chapters:
      - file: notebooks/07_readout
      - file: notebooks/08_planning
  - caption: Taking stock
    chapters:
      - file: book/claims
      - file: book/departures
      - file: book/teaching
      - file: book/glossary
      - file: book/references
  - caption: Manual
    chapters:
      - file: book/install
      - file: book/running
      - file: book/results
      - file: book/python
      - file: book/api
      - file: book/models
      - file: book/scenes
      - file: book/paper-stack
      - file: book/performance
      - file: book/maintaining
