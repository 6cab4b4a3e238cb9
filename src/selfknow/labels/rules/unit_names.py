"""The names and symbols of units."""

# A unit's name, then its other spellings. Any of them longer than a letter may take an "s".
_TABLE = """metre meter m | kilometre kilometer km | centimetre centimeter cm
    | millimetre millimeter mm | micrometre micrometer micron μm | nanometre nanometer nm
    | inch inches in | feet foot ft | yard yd | mile mi | gram g | kilogram kg | milligram mg
    | microgram μg | pound lb | ounce oz | litre liter l L | millilitre milliliter ml mL
    | gallon gal | second sec s | millisecond ms | microsecond μs | minute min | hour hr h | day
    | week | month | year yr | newton N | joule J | kilojoule kJ | watt W | kilowatt kW | kWh
    | volt V | ampere amp A | milliampere mA | ohm Ω | kilohm kΩ | kelvin K | celsius | fahrenheit
    | coulomb C | hertz Hz | kilohertz kHz | megahertz MHz | gigahertz GHz | pascal Pa
    | kilopascal kPa | mole mol | electronvolt eV | radian rad | degree deg | rpm | ppm | cent
    | dollar USD | euro EUR"""
UNIT_NAMES = {
    spelling + ending: names[0]
    for names in map(str.split, _TABLE.split("|"))
    for spelling in names
    for ending in (("", "s") if len(spelling) > 1 else ("",))
}
UNIT_NAMES |= {"mph": "mile per hour", "mpg": "mile per gallon"}
UNIT_NAMES |= dict.fromkeys(("kph", "kmph"), "kilometre per hour")
