from rayrec.cli.inspection import describe


def test_one_channels_list_with_waveforms_gets_its_charges_and_a_caution(tmp_path):
    rows = "".join(f"0;0;{n}000;{900 + n};{700 - n};0x4000;1;8000;7990;7200\n" for n in range(1, 7))
    (path := tmp_path / "wave.CSV").write_text(
        f"BOARD;CHANNEL;TIMETAG;ENERGY;ENERGYSHORT;FLAGS;PROBE_CODE;SAMPLES\n{rows}"
    )
    text = describe(str(path))
    assert "columns:\n      left: ENERGY\n      right: ENERGYSHORT\n" in text
    assert "two gates of one sensor" in text
    assert "SAMPLES[0]" not in text
