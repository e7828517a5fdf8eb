# shellcheck shell=bash
# Playwright drives Debian's Chromium, and downloads no browser of its own.

need chromium chromium
