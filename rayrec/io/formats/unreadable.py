"""Says what a file is that holds no table: waveforms, a DAQ's binary format, or a format under another's name."""

import re

from rayrec.core.errors import LayoutError

START_BYTES = 4096
_MOST_CONTROLS = 0.02
"""The share of control characters above which a file is binary. Random bytes have 8%."""
SIGNATURES = {b"PAR1": "parquet", b"root\0": "root", b"HIPO": "hipo", b"HREC": "hipo", b"PK\3\4": "xlsx"}

_INTEGRATE = (
    "rayrec needs each pulse as one number, so integrate the pulses or take their heights, "
    "and save a row per event or per hit"
)
_DECODE = "decode it into a ROOT, Parquet or text table of charges, with a row per event or per hit"
_KNOWN = {
    rb"Record Length: *\d+\s+BoardID": f"waveforms from CAEN's WaveDump; {_INTEGRATE}",
    rb"DRS\d|TIMEB#|EHDR": f"binary waveforms from a DRS4 board; {_INTEGRATE}",
    rb"LECROY|.{0,32}WAVEDESC": f"waveforms from a LeCroy oscilloscope; {_INTEGRATE}",
    rb'Model,[A-Z]{3} ?\d.*\nRecord Length,|"?Record Length"?,.*\n"?Sample Interval|.{2}:WFM#': (
        f"waveforms from a Tektronix oscilloscope; {_INTEGRATE}"
    ),
    rb"x-axis,[^\n]*\nsecond,|X,CH\d[^\n]*,Start,Increment": f"waveforms from an oscilloscope; {_INTEGRATE}",
    rb"[\xe0-\xef]\xca": "CoMPASS's binary list; rayrec reads its CSV and ROOT files, so save or convert to those",
    rb"[\1-\x09][\0-\x09].{3}[\x52-\x54]\x14": "Janus's binary list; convert it to Janus's text or CSV list",
    rb"\xff\xff\x73\x68|\x68\x73\xff\xff": f"raw binary data from an EASIROC module; {_DECODE}",
    rb"\0\x80MI": f"raw binary data from MIDAS; {_DECODE}",
    rb"\x89HDF": "HDF5; save its table as Parquet",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook; save it as .xlsx or as 'CSV UTF-8'",
    rb"\x1f\x8b": "gzip data; end its name in .gz",
}


def refuse_if_no_text_table(url: str, start: bytes) -> None:
    """Takes the file's first bytes."""
    for pattern, what in _KNOWN.items():
        if re.match(pattern, start.removeprefix(b"\xef\xbb\xbf"), re.DOTALL):
            raise LayoutError(url, f"it holds {what}")
    controls = len(re.findall(rb"[\0-\x08\x0e-\x19]", start))
    if controls > max(1, _MOST_CONTROLS * len(start)) and not start.startswith((b"\xff\xfe", b"\xfe\xff")):
        name = next((name for signature, name in SIGNATURES.items() if start.startswith(signature)), None)
        cause = f"it holds binary data, such as a digitiser's waveforms or a DAQ's raw events, not text; {_DECODE}"
        raise LayoutError(url, f"it is not text; set `format: {name}`" if name else cause)
