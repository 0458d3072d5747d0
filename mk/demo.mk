.PHONY: demo

demo:
	@packaging/install-deps build demo
	@$(MAKE) $(IN_PARALLEL) all
	@tools/demo $(BUILD)
