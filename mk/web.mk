# The page. See docs/web.md.

$(call objects,cli/web/files.c): $(wildcard web/*.html web/*.css web/*.svg web/*.js)

.PHONY: test-web check-web demo-web

test-web:
	@packaging/install-deps build test browser
	@$(MAKE) $(IN_PARALLEL) all
	@$(MAKE) --no-print-directory check-web

check-web: all
	$(PYTHON) -m pytest --build-dir=$(BUILD) --junitxml=$(BUILD)/web.xml tests/web

demo-web:
	@packaging/install-deps build demo charts
	@$(MAKE) $(IN_PARALLEL) all
	@tools/demo-web $(BUILD)
