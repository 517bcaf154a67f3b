# .github/workflows/gate.yml
on: pull_request
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with: {ref: "${{ github.base_ref }}", path: base}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: pip install -r requirements.txt
      # Each side runs in its own checkout. Only bad input, status 2, ends the job here: the rest is for the gate.
      - run: cd base && embodied-evals run release --policy policy.py:BlockToBin --out ../recordings/base || [ $? != 2 ]
      - run: embodied-evals run release --policy policy.py:BlockToBin --out recordings/new || [ $? != 2 ]
      - run: embodied-evals compare recordings/base recordings/new --junit gate.xml --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with: {name: recordings, path: recordings}
