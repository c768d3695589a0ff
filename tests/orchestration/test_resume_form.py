"""The Resume form of both of Prefect's interfaces, in a real browser."""

import re

import pytest

from support.bench import ALARM, PAUSES
from support.browser import NEEDS_CHROMIUM, open_browser

pytestmark = [pytest.mark.slow, PAUSES, NEEDS_CHROMIUM]

SENT = "performance.getEntriesByType('resource').some(request => request.name.endsWith('/resume'))"


class RunPage:
    def __init__(self, browser, server, run):
        self.tab = browser.open(f"{server}{self.path}/{run}")

    def fill_in(self, decision, reason, question=None):
        self.open_form()
        self.choose("Decision", decision)
        self.tab.type(self.field("Approver", "textarea"), "on-call")
        self.tab.type(self.field("Reason", "textarea"), reason)
        if question:
            self.choose("Question", question)
        self.tab.wait_for_timers(50)  # V1 stores the answers 10 ms after the last change, and sends nothing before.

    def field(self, label, control):
        position = ["Decision", "Approver", "Reason", "Question"].index(label) + 1
        return f"{self.fields}:nth-child({position}) {control}"

    def submit(self):
        """Returns once the server has answered."""
        self.tab.evaluate("performance.clearResourceTimings()")
        self.tab.click("[role=dialog] button", self.submit_button)
        self.tab.wait_until(lambda: self.tab.evaluate(SENT))


class V1(RunPage):
    path, submit_button = "/runs/flow-run", "Submit"
    fields = ".schema-form-property"

    def choose(self, label, value):
        self.tab.select(self.field(label, "select"), value)

    def open_form(self):
        self.tab.click("button", "Resume")

    def come_back(self, next_plan):
        """This interface keeps showing the old form."""


class V2(RunPage):
    path, submit_button = "/v2/runs/flow-run", "Resume"
    fields = "[role=dialog] .group"

    def choose(self, label, value):
        """Opens the list again if it closes, as it does when an earlier menu fades out and moves the focus."""
        button = self.field(label, "[aria-haspopup=listbox]")

        def chosen():
            if self.tab.shows(value, within=button):
                return True
            if not self.tab.click_if_ready(f"{button}[aria-expanded=false]"):
                self.tab.click_if_ready("[role=option]", value)
            return False

        self.tab.wait_until(chosen)

    def open_form(self):
        self.tab.click("button", "Open menu")
        self.tab.click("[role=menuitem]", "Resume")

    def come_back(self, next_plan):
        """This interface loads the new form, and keeps the old answers in it."""
        self.tab.evaluate("document.dispatchEvent(new Event('visibilitychange', {bubbles: true}))")
        self.tab.wait_until(lambda: self.tab.shows(next_plan, within="[role=dialog]"))


def log_in(browser, link, variables):
    """The link that a run prints leads to the login page, and from there to the run. Both interfaces share a login."""
    tab = browser.open(link)
    tab.type("input[type=password]", variables["PREFECT_API_AUTH_STRING"])
    tab.click("button", "Login")
    tab.wait_until(lambda: tab.shows("Paused"))
    tab.close()  # An open page polls the server and draws itself.


@pytest.mark.parametrize("interface", [V1, V2])
def test_a_form_that_was_filled_in_for_one_question_does_not_answer_the_next(registered, prefect, interface):
    bench, server = registered, prefect.removesuffix("/api")
    bench.configure(alarms=[ALARM], karpenter={"enable": False})
    command = bench.start("onboard", "--format", "json")
    run = bench.paused_run()
    with open_browser() as browser:
        log_in(browser, re.search(r"Follow this run at (\S+)", command.so_far)[1], bench.prefect_variables)
        stale = interface(browser, server, run)
        stale.fill_in("approve", "meant for the first question")

        assert bench.run("approve", run, "--reason", "someone else").code == 0
        command.said("--question practice")
        bench.paused_run()
        stale.come_back("Plan: Let ARC shift")
        stale.submit()
        assert bench.flow_run(run)["state_type"] == "PAUSED"

        fresh = interface(browser, server, run)
        fresh.fill_in("reject", "not yet", question="practice")
        fresh.submit()
    answers = [(approval["approved"], approval["reason"]) for approval in command.finish().json["approvals"]]
    assert answers == [(True, "someone else"), (False, "not yet")]
