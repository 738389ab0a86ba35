"""Parsing XML files within limits."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from obj2seq.data.readers.files import Files
from obj2seq.data.readers.report import Fault

MAX_XML_DEPTH = 32


class _ShallowTree(TreeBuilder):
    depth = 0

    def start(self, tag: Any, attributes: Any) -> Element:
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise RecursionError
        return super().start(tag.rpartition("}")[2], attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2])


def parse_xml(file: Path, files: Files, limit: int) -> Element:
    parser = DefusedXMLParser(target=_ShallowTree())
    try:
        parser.feed(files.read(file, limit).lstrip())
        return parser.close()
    except RecursionError:
        raise Fault(file, "", f"nested deeper than the limit of {MAX_XML_DEPTH} levels.") from None
    except DefusedXmlException as error:
        raise Fault(file, "", "declares XML entities, which are not expanded. Write them out.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise Fault(file, "", f"not valid XML ({error}). Correct it, and save it as UTF-8.") from error


def text_at(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()
