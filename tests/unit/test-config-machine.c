/* Reading the GPUs and the outer limits from a made-up /proc, /sys and /dev. */
#include "base/cleanup.h"
#include "base/file.h"
#include "base/text.h"
#include "config/gpus.h"
#include "config/outer-limits.h"

#include <ftw.h>
#include <libgen.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#define DRIVER "/proc/driver/nvidia"
#define CGROUPS "/sys/fs/cgroup"
#define UUID_A "GPU-0a1b2c3d-0000-4444-8888-0123456789ab"
#define UUID_B "GPU-fedcba98-1111-5555-9999-ba9876543210"
#define UUID_UNKNOWN "GPU-???????\?-???\?-???\?-???\?-????????????" /* not trigraphs */

static char root[32];

static int make_root(UNUSED void **state) {
    (void)snprintf(root, sizeof(root), "/tmp/capsched-test-XXXXXX");
    return mkdtemp(root) ? 0 : -1;
}

static int remove_one(const char *path, UNUSED const struct stat *status, UNUSED int type,
                      UNUSED struct FTW *place) {
    return remove(path);
}

static int remove_root(UNUSED void **state) {
    return nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text) {
    AUTO_FREE char *path = text_format("%s%s", root, name);
    AUTO_FREE char *copy = strdup(path);
    assert_int_equal(directory_make(dirname(copy), 0755), 0);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static void put_gpu(const char *bus, const char *uuid_line, int minor_number,
                    const char *last_line) {
    AUTO_FREE char *name = text_format(DRIVER "/gpus/0000:%s:00.0/information", bus);
    AUTO_FREE char *text = text_format("Model: \t\t Some GPU\nIRQ:   \t\t 40\n%sBus Type: \t PCIe\n"
                                       "Bus Location: \t 0000:%s:00.0\nDevice Minor: \t %d\n%s",
                                       uuid_line, bus, minor_number, last_line);
    put(name, text);
}

static struct gpus find(void) {
    struct gpus gpus;
    assert_int_equal(gpus_find(root, &gpus), 0);
    return gpus;
}

static void assert_gpu(const struct gpu *gpu, unsigned minor_number, unsigned bus_rank,
                       const char *uuid) {
    assert_int_equal(gpu->minor_number, minor_number);
    assert_int_equal(gpu->bus_rank, bus_rank);
    assert_string_equal(gpu->uuid, uuid);
}

static void test_the_driver_says_which_gpus_there_are(UNUSED void **state) {
    put_gpu("07", "GPU UUID: \t " UUID_A "\n", 10, "GPU Excluded:\t No\n");
    put_gpu("0f", "GPU UUID: \t " UUID_A "\n", 1, "GPU Excluded:\t Yes\n");
    put_gpu("1a", "GPU UUID: \t " UUID_B "\n", 2, "");
    put_gpu("47", "GPU UUID: \t " UUID_UNKNOWN "\n", 0, "GPU Excluded:\t No\n");
    put_gpu("87", "", 3, "Blacklisted:\t No\n");
    put_gpu("90", "", 4, "Blacklisted:\t Yes\n");
    put("/dev/nvidia5", "");

    const struct gpus gpus = find();
    assert_int_equal(gpus.count, 4);
    assert_gpu(&gpus.items[0], 0, 2, "");
    assert_gpu(&gpus.items[1], 2, 1, UUID_B);
    assert_gpu(&gpus.items[2], 3, 3, "");
    assert_gpu(&gpus.items[3], 10, 0, UUID_A);
}

static void test_what_is_no_gpu_or_no_uuid_is_left_out(UNUSED void **state) {
    put(DRIVER "/gpus/0000:01:00.0/information", "");
    put(DRIVER "/gpus/0000:02:00.0/information", "Device Minor:\nDevice Minor");
    put(DRIVER "/gpus/0000:03:00.0/power", "Device Minor: 3\n");
    put_gpu("04", "", 255, "");
    put_gpu("05", "", -1, "");
    put_gpu("06", "GPU UUID: \t " UUID_A UUID_A "\n", 7, "");
    put_gpu("07", "GPU UUID: \t " UUID_B "\n", 7, "");
    const struct gpus gpus = find();
    assert_int_equal(gpus.count, 1);
    assert_gpu(&gpus.items[0], 7, 0, "");
}

static void test_without_a_driver_the_files_count(UNUSED void **state) {
    put("/sys/bus/pci/devices/0000:01:00.1/vendor", "0x10de\n");
    put("/sys/bus/pci/devices/0000:01:00.1/class", "0x040300\n");
    assert_false(find().awaits_driver);
    put("/sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n");
    put("/sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n");
    assert_true(find().awaits_driver);

    static const char *const files[] = {"/dev/nvidia10", "/dev/nvidia2", "/dev/nvidiactl",
                                        "/dev/nvidia-uvm", "/dev/nvidia3.old"};
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        put(files[i], "");
    const struct gpus gpus = find();
    assert_int_equal(gpus.count, 2);
    assert_gpu(&gpus.items[0], 2, 2, "");
    assert_gpu(&gpus.items[1], 10, 10, "");
}

static void test_the_files_count_if_the_driver_gives_no_minor_numbers(UNUSED void **state) {
    put(DRIVER "/gpus/0000:01:00.0/information", "Model: \t\t Old GPU\nGPU UUID: \t " UUID_A "\n");
    put("/dev/nvidia0", "");
    const struct gpus gpus = find();
    assert_int_equal(gpus.count, 1);
    assert_gpu(&gpus.items[0], 0, 0, "");
}

static void test_a_container_has_only_the_gpus_whose_files_it_was_given(UNUSED void **state) {
    put_gpu("01", "", 0, "");
    put_gpu("02", "", 1, "");
    put("/dev/nvidia1", "");
    put("/proc/self/mountinfo", "26 31 0:5 / /dev rw,nosuid shared:2 - devtmpfs udev rw\n");
    assert_int_equal(find().count, 2);
    put("/proc/self/mountinfo", "90 88 0:51 / /dev rw,nosuid - tmpfs tmpfs rw\n"
                                "97 90 0:5 /nvidia1 /dev/nvidia1 ro - devtmpfs udev rw\n");
    const struct gpus gpus = find();
    assert_int_equal(gpus.count, 1);
    assert_gpu(&gpus.items[0], 1, 0, "");
}

static void test_mig_instances_are_seen(UNUSED void **state) {
    put_gpu("01", "", 0, "");
    put_gpu("02", "", 1, "");
    put(DRIVER "/capabilities/mig/config", "");
    uint64_t fingerprints[2];
    assert_int_equal(gpus_fingerprint(root, &fingerprints[0]), 0);
    const struct gpus before = find();

    put(DRIVER "/capabilities/gpu1/mig/gi3/access", "");
    assert_int_equal(gpus_fingerprint(root, &fingerprints[1]), 0);
    const struct gpus after = find();
    assert_true(!after.items[0].has_mig && after.items[1].has_mig);
    assert_int_not_equal(fingerprints[0], fingerprints[1]);
    assert_true(gpus_equal(&before, &before) && !gpus_equal(&before, &after));
}

static void assert_limits(const char *own, struct outer_limits_options options, int64_t cpus_milli,
                          int64_t memory_bytes) {
    put("/proc/self/cgroup", own);
    options.root = root;
    struct outer_limits limits;
    assert_int_equal(outer_limits_read(&options, &limits), 0);
    assert_int_equal(limits.cpus_milli, cpus_milli);
    assert_int_equal(limits.memory_bytes, memory_bytes);
}

static const struct outer_limits_options plain = {0};

static void test_the_least_of_all_ancestors_counts(UNUSED void **state) {
    put(CGROUPS "/pod/box/memory.max", "max\n");
    put(CGROUPS "/pod/box/cpu.max", "max 100000\n");
    assert_limits("0::/pod/box\n", plain, UNLIMITED, UNLIMITED);
    put(CGROUPS "/pod/cpuset.cpus.effective", "0-3,8,10-11\n");
    put(CGROUPS "/pod/memory.max", "4096\n");
    assert_limits("0::/pod/box\n", plain, 7 * MILLI, 4096);
    put(CGROUPS "/cpu.max", "75000 50000\n");
    put(CGROUPS "/pod/box/memory.high", "2048\n");
    assert_limits("0::/pod/box\n", plain, 1500, 2048);
    assert_limits("0::/\n", plain, 1500, UNLIMITED);
}

static void test_a_v1_container_sees_only_its_own_part(UNUSED void **state) {
    static const char own[] = "5:memory:/docker/c0ffee/inner\n4:cpuacct,cpu:/docker/c0ffee\n"
                              "1:name=systemd:/docker/c0ffee\n0::/docker/c0ffee\n";
    put(CGROUPS "/cpuacct/cpu.cfs_quota_us", "-1\n");
    put(CGROUPS "/cpuacct/cpu.cfs_period_us", "100000\n");
    put(CGROUPS "/memory/inner/memory.limit_in_bytes", "8192\n");
    assert_limits(own, plain, UNLIMITED, 8192);
    put(CGROUPS "/cpuacct/cpu.cfs_quota_us", "250000\n");
    put(CGROUPS "/memory/memory.stat", "cache 1\nhierarchical_memory_limit 4096\n");
    assert_limits(own, plain, 2500, 4096);
}

static void test_only_limits_that_bind_tasks_count(UNUSED void **state) {
    static const char agent[] = "0::/capsched.slice/capsched.service\n";
    put(CGROUPS "/capsched.slice/capsched.service/memory.max", "1024\n");
    put(CGROUPS "/capsched.slice/cpu.max", "300000 100000\n");
    assert_limits(agent, plain, 3 * MILLI, UNLIMITED);
    put(CGROUPS "/a.slice/a-b.slice/capsched-tasks.service/memory.max", "8192\n");
    assert_limits(agent, plain, UNLIMITED, 8192);

    put(CGROUPS "/user.slice/memory.max", "4096\n");
    put(CGROUPS "/user.slice/ours/runner/memory.max", "2048\n");
    static const char login[] = "0::/user.slice/ours/runner\n";
    assert_limits(login, plain, UNLIMITED, 2048);
    assert_limits(login, (struct outer_limits_options){.is_for_service = true}, UNLIMITED, 8192);
    assert_limits(login, (struct outer_limits_options){.cgroup_root = CGROUPS "/user.slice/ours/"},
                  UNLIMITED, 4096);
    assert_limits(login, (struct outer_limits_options){.cgroup_root = "/a.slice"}, UNLIMITED, 2048);
}

#define TREE_TEST(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        TREE_TEST(test_the_driver_says_which_gpus_there_are),
        TREE_TEST(test_what_is_no_gpu_or_no_uuid_is_left_out),
        TREE_TEST(test_without_a_driver_the_files_count),
        TREE_TEST(test_the_files_count_if_the_driver_gives_no_minor_numbers),
        TREE_TEST(test_a_container_has_only_the_gpus_whose_files_it_was_given),
        TREE_TEST(test_mig_instances_are_seen),
        TREE_TEST(test_the_least_of_all_ancestors_counts),
        TREE_TEST(test_a_v1_container_sees_only_its_own_part),
        TREE_TEST(test_only_limits_that_bind_tasks_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
