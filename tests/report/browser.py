"""Headless Chromium without network access, and a page object for the report."""

import csv
import shutil
from contextlib import contextmanager

from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

_CHROMIUM_ARGUMENTS = (
    "--headless=new",
    "--no-sandbox",  # CI runs as root
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1280,940",
)
_TIMEOUT_SECONDS = 60


def is_chromium_installed():
    return bool(shutil.which("chromium") and shutil.which("chromedriver"))


def start_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for argument in _CHROMIUM_ARGUMENTS:
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    # An explicit driver path keeps Selenium from downloading one.
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


class ReportPage:
    def __init__(self, browser, path):
        self.browser = browser
        browser.get(path.as_uri())
        self.wait_for_images()

    def wait_until(self, predicate):
        WebDriverWait(self.browser, _TIMEOUT_SECONDS, poll_frequency=0.02).until(lambda _: predicate())

    def wait_for_images(self):
        """Wait until every image is decompressed and decoded."""
        self.wait_until(lambda: self.evaluate("[...document.images].every((image) => image.naturalWidth)"))

    def evaluate(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def get_bounds(self, selector):
        """Return the bounding rectangle, in viewport coordinates, of each displayed match."""
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])].filter((node) => node.checkVisibility())"
            ".map((node) => node.getBoundingClientRect().toJSON())",
            selector,
        )

    @contextmanager
    def emulate_device(self, width, height, media="screen"):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
        try:
            yield
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
            self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})

    def export_rows(self, directory):
        """Click "Save as TSV", and return the rows of the file that is downloaded into `directory`."""
        behavior = {"behavior": "allow", "downloadPath": str(directory)}
        self.browser.execute_cdp_cmd("Browser.setDownloadBehavior", behavior)
        self.click("[name=export]")
        path = directory / "selected_calls.tsv"
        self.wait_until(lambda: path.exists() and path.stat().st_size)
        return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))

    def find_element(self, selector):
        return self.browser.find_element("css selector", selector)

    def get_texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent.trim())"
        return self.browser.execute_script(script, selector)

    def _get_column_number(self, section_id, label):
        return self.get_texts(f"#{section_id} thead th").index(label) + 1

    def get_column(self, label, section_id="calls"):
        column_number = self._get_column_number(section_id, label)
        return self.get_texts(f"#{section_id} tbody tr[tabindex] > :nth-child({column_number})")

    def click(self, selector):
        element = self.find_element(selector)
        self.browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        self.wait_for_images()

    def press_key(self, key):
        self.browser.switch_to.active_element.send_keys(key)
        self.wait_for_images()

    def sort_by(self, label, section_id="calls"):
        self.click(f"#{section_id} thead th:nth-child({self._get_column_number(section_id, label)}) button")

    def count_matches(self, **filters):
        """Reset the form, set `filters`, and return the number of matching records."""
        self.browser.execute_script("document.forms[0].reset()")
        for name, value in filters.items():
            field = self.find_element(f"[name={name}]")
            if field.tag_name == "select":
                field.send_keys(value)
                assert Select(field).first_selected_option.text == value
            else:
                field.send_keys(value, Keys.ENTER)
        return int(self.find_element("output").text.split()[-1].replace(",", ""))
