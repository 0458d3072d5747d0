"""Chromium, as the tests of the page use it."""

import os
import shutil
from typing import Any, Callable, Iterator

import pytest
from selenium import webdriver

from harness import wait_until

FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
TIME_ZONE = "Asia/Kolkata"


class Browser:
    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self.expects_failed_requests = False
        self.emulate("TimezoneOverride", timezoneId=TIME_ZONE)
        self.emulate("LocaleOverride", locale="en-GB")
        self.resize(1200, 800)
        self.set_scheme("light")

    def emulate(self, what: str, **parameters: object) -> None:
        self.driver.execute_cdp_cmd(f"Emulation.set{what}", parameters)

    def resize(self, width: int, height: int) -> None:
        self.emulate("DeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1,
                     mobile=False)

    def set_scheme(self, scheme: str) -> None:
        self.emulate("EmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def open(self, url: str) -> None:
        self.driver.get(url)

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self.driver.execute_script(f"return {expression}", *arguments)

    def texts(self, selector: str) -> list[str]:
        """What each match shows, with single spaces."""
        texts = self.evaluate(
            "[...document.querySelectorAll(arguments[0])].map((each) => each.innerText)", selector)
        return [" ".join(text.split()) for text in texts]

    def _wait(self, selector: str, is_right: Callable[[list[str]], bool], what: object) -> None:
        try:
            wait_until(lambda: is_right(self.texts(selector)), f"{selector} to show {what!r}")
        except AssertionError as error:
            raise AssertionError(f"{error}. It shows {self.texts(selector)}") from None

    def wait_text(self, words: str, selector: str = "main") -> None:
        self._wait(selector, lambda texts: any(words in text for text in texts), words)

    def wait_texts(self, selector: str, expected: list[str]) -> None:
        self._wait(selector, expected.__eq__, expected)

    def find(self, selector: str) -> Any:
        return wait_until(lambda: self.evaluate("document.querySelector(arguments[0])", selector),
                          selector)

    def click(self, text: str, selector: str = "a, button") -> None:
        element: Any = wait_until(lambda: self.evaluate(
            "[...document.querySelectorAll(arguments[0])].find((each) => "
            "each.innerText.trim() === arguments[1])", selector, text), f"a link {text!r}")
        element.click()

    def press(self, *keys: str) -> None:
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def count_painted(self, selector: str, variable: str) -> int:
        """The pixels of a chart that have the colour in one of the page's CSS variables."""
        return self.driver.execute_script("""
            const canvas = document.querySelector(arguments[0] + " canvas");
            if (!canvas?.width) return 0;
            const hex = getComputedStyle(canvas).getPropertyValue(arguments[1]).trim();
            const colour = [1, 3, 5].map((i) => parseInt(hex.slice(i, i + 2), 16));
            const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.filter((alpha, i) => i % 4 === 3 && alpha > 200 &&
                colour.every((part, k) => Math.abs(data[i - 3 + k] - part) < 3)).length;
            """, selector, variable)

    def errors(self) -> list[str]:
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["level"] == "SEVERE"
                and not (self.expects_failed_requests and entry["source"] == "network")]


@pytest.fixture(scope="session")
def chromium() -> Iterator[Any]:
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program and driver, "Run: packaging/install-deps browser"
    options = webdriver.ChromeOptions()
    options.binary_location = program
    # Chromium has no sandbox for root, and will not start until it is told so.
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    options.ignore_local_proxy_environment_variables()
    with webdriver.Chrome(service=webdriver.chrome.service.Service(driver), options=options) as it:
        yield it


@pytest.fixture
def browser(chromium: Any, afterwards: object) -> Iterator[Browser]:
    """It depends on `afterwards` so that it leaves the page before the server ends."""
    tab = Browser(chromium)
    yield tab
    chromium.get("about:blank")
    assert tab.errors() == []
