# For another CI, copy the two `run` lines and collect normcheck.xml as a JUnit report.
name: normcheck
on: [push, pull_request]
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: @INSTALL@
      - run: normcheck verify --junit normcheck.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: normcheck-junit
          path: normcheck.xml
