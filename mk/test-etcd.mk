# The program through which tests/e2e/test_etcd.py uses the etcd client.

ETCD_DRIVER := $(BUILD)/tests/etcd/driver

$(ETCD_DRIVER): $(call objects,tests/etcd/driver.c) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -Wl,--wrap=malloc,--wrap=reallocarray -o $@ $^ $(LIBRARY_LIBS)

test-programs check-e2e: $(ETCD_DRIVER)
