"""The page of `proxmoxctl report` in Chromium: on a phone, in the dark, on paper, and with 1,000 guests."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import ClassVar, Literal

from playwright.sync_api import Browser, Page, sync_playwright

from programs import BUILT, REPOSITORY

PHONE, DESKTOP = 320, 1280
HOSTILE = "\"'><img src=x><script>document.title='run'</script>" + "W" * 200
# Chromium must not call its maker.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

# Each pair of a text's colour and the colour behind it.
COLOURS = """() => {
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const all = [...document.body.querySelectorAll("*")].filter((element) => element.textContent.trim());
  return all.map((element) => [getComputedStyle(element).color, behind(element)]);
}"""


def luminance(colour: str) -> float:
    """As WCAG defines it, from 0 for black to 1 for white."""
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(colours: list[str]) -> float:
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


class ReportPage(unittest.TestCase):
    browser: ClassVar[Browser]
    folder: ClassVar[Path]

    @classmethod
    def setUpClass(cls) -> None:
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        homelab = (REPOSITORY / "fake-pve/clusters/homelab.toml").read_text()
        assert '"dev-box"' in homelab
        hostile = cls.folder / "hostile.toml"
        hostile.write_text(homelab.replace('"dev-box"', f"'''{HOSTILE}'''"))
        for name, cluster in {
            "degraded": "degraded",
            "hostile": hostile,
            "large": "generated:1000:16",
        }.items():
            command = [BUILT / "proxmoxctl", "report", f"--demo={cluster}", f"--output={name}.html"]
            subprocess.run([str(word) for word in command], cwd=cls.folder, env={}, check=True)
        chromium = shutil.which("chromium") or shutil.which("google-chrome")
        assert chromium, "neither chromium nor google-chrome is on the PATH"
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        cls.addClassCleanup(cls.browser.close)

    def open(self, name: str, width: int, scheme: Literal["light", "dark"] = "light") -> Page:
        """Also checks, when the test ends, that the page has asked for nothing but itself."""
        page = self.browser.new_page(
            viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True
        )
        page.set_default_timeout(120_000)
        address = (self.folder / f"{name}.html").as_uri()
        events: list[str] = []
        page.on("request", lambda request: events.append(request.url))
        # A request that the page's own policy blocks shows only here.
        page.on("console", lambda message: events.append(message.text))
        self.addCleanup(self.assertEqual, events, [address])
        self.addCleanup(page.close)
        page.goto(address)
        return page

    def shown(self, page: Page, selector: str) -> int:
        count = "all => all.filter((element) => element.checkVisibility()).length"
        return int(page.eval_on_selector_all(selector, count))

    def background(self, page: Page) -> float:
        return luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))

    def test_a_phone_does_not_scroll_sideways(self) -> None:
        for name in ("degraded", "hostile", "large"):
            with self.subTest(name):
                page = self.open(name, PHONE)
                page.eval_on_selector_all("details", "all => all.forEach((one) => { one.open = true; })")
                self.assertEqual(page.evaluate("document.documentElement.scrollWidth"), PHONE)

    def test_a_hostile_name_is_shown_as_it_is(self) -> None:
        page = self.open("hostile", DESKTOP)
        self.assertIn(HOSTILE, page.locator(".guests b").all_inner_texts())
        self.assertEqual((page.locator("script, img").count(), page.title()), (0, "Report on homelab"))

    def test_both_themes_can_be_read(self) -> None:
        light, dark = self.open("degraded", DESKTOP), self.open("degraded", DESKTOP, "dark")
        self.assertGreater(self.background(light), 0.8)
        self.assertLess(self.background(dark), 0.05)
        for page in (light, dark):
            self.assertGreaterEqual(min(map(contrast, page.evaluate(COLOURS))), 4.5)

    def test_each_link_leads_to_a_section_and_each_plot_is_drawn(self) -> None:
        page = self.open("degraded", DESKTOP)
        targets = page.eval_on_selector_all(
            "a", "all => all.map((link) => document.querySelector(link.hash).id)"
        )
        self.assertEqual(targets, page.eval_on_selector_all("section", "all => all.map((one) => one.id)"))
        days = page.eval_on_selector_all(
            ".line:not(.trend)", "all => all.map((line) => line.getBBox().width)"
        )
        self.assertEqual({round(length) for length in days}, {30})

    def test_a_thousand_guests_are_folded_until_they_are_asked_for(self) -> None:
        page = self.open("large", DESKTOP)
        self.assertEqual((self.shown(page, ".dots i"), self.shown(page, ".guests li")), (1000, 0))
        self.assertLess(page.evaluate("document.documentElement.scrollHeight"), 8000)
        self.assertLess((self.folder / "large.html").stat().st_size, 500_000)
        node = page.locator(".node").first
        node.locator("summary").click()
        self.assertEqual(self.shown(page, ".guests li"), node.locator(".dots i").count())

    def test_paper_is_white_and_has_what_was_folded(self) -> None:
        page = self.open("large", 720, "dark")
        page.emulate_media(media="print")
        self.assertAlmostEqual(self.background(page), 1)
        self.assertEqual(self.shown(page, ".guests li"), 1000)
        self.assertEqual(page.evaluate("document.documentElement.scrollWidth"), 720)


if __name__ == "__main__":
    unittest.main(verbosity=2)
