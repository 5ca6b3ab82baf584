import json
import subprocess
import sys

import pytest

from polling import until
from stateledger.engine import Refused, Unavailable, Worker
from stateledger.services.actions import add_ask_action, private_result
from stateledger.services.ask import Questionnaires, open_vault

QUESTION = {"type": "single-choice", "title": "Dismiss Mallory?", "options": ["Yes", "No"]}
TEMPLATE = {"topic": "Staff", "questions": [QUESTION], "allowAdditionalContext": True}
NO = {"answers": [{"questionId": "q1", "optionId": "q1-o2"}], "additionalContext": "hush"}
ASK = {"action": "ask", "input": {"template": "data.secret"}, "result": {"choice": "str"}}
DYING_WORKER = """
import os, sys
from stateledger.engine import Ledger, Worker
from stateledger.services.actions import add_ask_action
worker = Worker(Ledger.open(sys.argv[1]))
add_ask_action(worker, notify=lambda asked, _: (print(asked.answer_url, flush=True), os._exit(9)))
worker.run()
"""


def work(office):
    """With a new worker. Gives what it told the person."""
    told, worker = [], Worker(office.ledger)
    add_ask_action(worker, notify=lambda asked, attempt: told.append(asked))
    worker.run(until_idle=True)
    return told


def answer(office, url):
    Questionnaires(office.ledger).answer(url.split("/")[-2], NO, answer_url=url)


def outcomes(office):
    return sorted(str(each.outcome) for each in Questionnaires(office.ledger).list())


def test_an_answer_moves_the_owner_and_only_what_was_declared_is_public(office):
    result = {"choice": "str", "chosen": "map[list[str]]", "answers": "private"}
    office.start(ASK | {"result": result}, json.dumps(TEMPLATE))
    (asked,) = work(office)
    assert office.action.state == "pending" and work(office) == []
    answer(office, asked.answer_url)
    assert work(office) == []
    state, got = office.ended()
    assert (state, got["choice"], got["chosen"]) == ("done", "No", {"q1": ["No"]})
    answers = json.loads(private_result(office.ledger, got["answers"]))
    assert answers == {"q1": {"optionId": "q1-o2"}}
    assert office.action.context["attempt"] == 1
    assert open_vault().load(asked.interaction_id) is None
    record = office.public_record()
    assert "Staff" in record
    assert [each for each in ("Mallory", "hush", "q1-o2", asked.answer_url) if each in record] == []


def test_erasing_the_owner_reaches_its_questionnaire_and_ends_it(office):
    office.start(ASK, json.dumps(TEMPLATE))
    (asked,) = work(office)
    office.ledger.erase("case", "1", reason="asked")
    created_seq = office.ledger.get("interaction", asked.interaction_id).context["created_seq"]
    with pytest.raises(Refused, match="erased"):
        office.ledger.content(created_seq, "template")
    assert outcomes(office) == ["cancelled"]


def test_leaving_withdraws_the_question_and_coming_back_asks_anew(office):
    office.start(ASK | {"idempotent": False}, json.dumps(TEMPLATE))
    (first,) = work(office)
    office.ledger.fire("case", "1", "hold")
    work(office)
    assert (office.action.state, outcomes(office)) == ("cancelled", ["cancelled"])
    with pytest.raises(Refused):
        answer(office, first.answer_url)
    office.ledger.fire("case", "1", "resume")
    (second,) = work(office)
    answer(office, second.answer_url)
    work(office)
    assert office.ended() == ("done", {"choice": "No"})


def test_an_answer_that_beats_the_withdrawal_is_kept_for_the_owner(office):
    office.start(ASK, json.dumps(TEMPLATE))
    (asked,) = work(office)
    office.ledger.fire("case", "1", "hold")
    answer(office, asked.answer_url)
    work(office)
    office.ledger.fire("case", "1", "resume")
    assert office.ended() == ("done", {"choice": "No"})


@pytest.mark.parametrize("is_idempotent", [True, False])
def test_a_worker_that_dies_does_not_ask_twice(office, is_idempotent):
    office.start(ASK | {"idempotent": is_idempotent}, json.dumps(TEMPLATE))
    command = [sys.executable, "-c", DYING_WORKER, office.ledger.path]
    url = subprocess.run(command, capture_output=True, text=True, timeout=100).stdout.strip()
    assert [each.answer_url for each in work(office)] == [url] * is_idempotent
    assert office.action.state == ("pending" if is_idempotent else "uncertain")
    answer(office, url)
    work(office)
    assert (office.ended(), outcomes(office)) == (("done", {"choice": "No"}), ["answered"])


def test_a_question_does_not_hold_up_sigterm(office):
    office.start(ASK, json.dumps(TEMPLATE))
    script = DYING_WORKER.replace("os._exit(9)", "None")
    with subprocess.Popen([sys.executable, "-c", script, office.ledger.path]) as worker:
        try:
            until(lambda: office.action.state == "pending")
            worker.terminate()
            assert worker.wait(100) == 0
        finally:
            worker.kill()
    assert (office.action.state, outcomes(office)) == ("pending", ["None"])


def test_an_expiry_is_a_failure(office):
    office.start(ASK, json.dumps(TEMPLATE | {"expiresInSeconds": 1}))
    worker = Worker(office.ledger)
    add_ask_action(worker)
    with worker.running():
        state, reason = office.ended()
    assert state == "failed" and reason.endswith(": expired")


@pytest.mark.parametrize(
    ("do", "template", "reason"),
    [
        ({}, {"topic": "Staff", "Mallory": 1}, "refused (bad_template)"),
        ({"result": {"choise": "str"}}, TEMPLATE, 'do.result: unknown field "choise"'),
        ({"input": {"form": "data.secret"}}, TEMPLATE, 'do.input: unknown field "form"'),
    ],
)
def test_a_mistake_fails_before_anyone_is_asked(office, do, template, reason):
    office.start(ASK | do, json.dumps(template))
    assert work(office) == [] == outcomes(office)
    state, got = office.ended()
    assert state == "failed" and reason in got and "Mallory" not in office.public_record()


def test_a_missing_vault_is_found_at_registration(office, tmp_path):
    (tmp_path / "vault.key").unlink()
    with pytest.raises(Unavailable, match="no safe place"):
        add_ask_action(Worker(office.ledger))
