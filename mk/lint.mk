# `make lint` checks every file; `make lint FILES='a.c b.py'` only those.

LINT_ROOTS := $(CODE_ROOTS) .ci packaging tests tools web
FILES ?= $(shell find $(LINT_ROOTS) -name __pycache__ -prune -o -type f -print)

# The files whose first line names an interpreter that matches $(1).
scripts = $(shell awk 'FNR == 1 && /^.!.*($(1))/ { print FILENAME } { nextfile }' $(FILES))
LINT_C = $(filter %.c,$(FILES))
LINT_SHELL = $(sort $(filter %.sh %.bash,$(FILES)) $(call scripts,[\/ ](ba)?sh))
LINT_PYTHON = $(sort $(filter %.py,$(FILES)) $(call scripts,python))
LINT_TYPED = $(filter-out tests/e2e/test_% tests/vm/test_% tests/clients/test_% \
	tests/web/test_%,$(LINT_PYTHON))
LINT_CPPFLAGS = $(ALL_CPPFLAGS) -DCAPSCHED_CRASH_POINTS

.PHONY: lint lint-layers lint-format lint-cppcheck lint-shell lint-python lint-types lint-web

lint:
	@packaging/install-deps build test lint
	@$(MAKE) $(IN_PARALLEL) --keep-going --output-sync lint-layers lint-format lint-shell \
		lint-python lint-types lint-web lint-cppcheck $(addprefix lint-tidy/,$(LINT_C))

# Runs a command on a list of files, unless the list is empty.
on_files = $(if $(2),$(call step,CHECK) $(1) $(2),@:)

lint-layers:
	$(call step,CHECK) $(PYTHON) tools/check-layers $(CODE_ROOTS)

lint-format:
	$(call on_files,clang-format --dry-run --Werror,$(filter %.c %.h,$(FILES)))

# The analyzer's own budget of 225000 steps for a function would take most of CI's time.
ANALYZER_STEPS ?= 40000
lint-tidy/tests/clients/%: LINT_CPPFLAGS += $(shell $(PKG_CONFIG) --cflags mpich)
lint-tidy/%: FORCE
	$(call step,CHECK) clang-tidy --quiet $* -- -std=gnu11 -fno-caret-diagnostics $(LINT_CPPFLAGS) \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_STEPS)

# It reads no system header, so it is told the macros of theirs that change the syntax.
CPPCHECK_MACROS := -D__GNUC__ '-Djson_object_foreach(o,k,v)=while (next(o, &(k), &(v)))' \
	'-Djson_array_foreach(a,i,v)=while (next(a, &(i), &(v)))'
CPPCHECK = cppcheck --quiet --error-exitcode=1 --std=c11 --inline-suppr -I. \
	--enable=warning,performance,portability --library=posix,gnu \
	--suppressions-list=.cppcheck-suppressions $(CPPCHECK_MACROS) $(filter -D%,$(LINT_CPPFLAGS))
lint-cppcheck:
	$(call on_files,$(CPPCHECK),$(LINT_C))

lint-shell:
	$(call on_files,shellcheck,$(LINT_SHELL))

lint-python:
	$(call on_files,$(PYTHON) -m flake8,$(LINT_PYTHON))

lint-types:
	$(call on_files,$(PYTHON) -m mypy --cache-dir=$(BUILD)/mypy,$(LINT_TYPED))

# A Node.js that is not Debian's does not look where Debian's modules are.
LINT_WEB = $(filter web/%.js,$(FILES))
lint-web:
	$(call on_files,NODE_PATH=/usr/share/nodejs eslint --format=unix,$(LINT_WEB))
	$(call on_files,tsc --project,$(if $(filter web/%,$(FILES)),web))
