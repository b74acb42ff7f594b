"""A report as JUnit XML, for CI: one test case for each rule. The plugin's text is escaped, so the XML is valid."""

from xml.etree import ElementTree

from hardpoint.log import printable
from hardpoint.testing.conformance.report import Report


def as_junit(report: Report) -> bytes:
    """A warning passes, with its text as output."""
    statuses = [result.status for result in report.results]
    counts = {
        "tests": len(statuses),
        "failures": statuses.count("failed"),
        "errors": 0,
        "skipped": statuses.count("skipped"),
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(n) for key, n in counts.items()}, name="hardpoint check"
    )
    for result in report.results:
        case = ElementTree.SubElement(suite, "testcase", classname=f"hardpoint.{result.level}", name=result.rule)
        lines = [result.seen, result.consequence, result.remedy, *result.output.split("\n")]
        text = "\n".join(map(printable, lines))
        if result.status == "skipped":
            ElementTree.SubElement(case, "skipped", message=printable(result.seen))
        elif result.status == "failed":
            ElementTree.SubElement(case, "failure", message=printable(result.seen)).text = text
        elif result.status == "warning":
            ElementTree.SubElement(case, "system-out").text = text
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document
