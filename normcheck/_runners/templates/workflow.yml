# For another CI, copy the three `run` lines and collect normcheck.xml as a JUnit report.
name: normcheck
on: [push, pull_request]
permissions:
  contents: read
jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: @INSTALL@
      - name: Check that golden/ is whole and matches specs/
        run: normcheck generate --check
      - name: Check the kernel
        run: normcheck verify --junit normcheck.xml
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: normcheck-junit
          path: normcheck.xml
          if-no-files-found: ignore
