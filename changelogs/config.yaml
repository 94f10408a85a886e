---
title: cleanslate.gpu
changelog_filename_template: ../CHANGELOG.rst
changelog_filename_version_depth: 0
changes_file: changelog.yaml
changes_format: combined
notesdir: fragments
keep_fragments: false
use_fqcn: true
