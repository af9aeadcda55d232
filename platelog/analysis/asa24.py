"""Exports a log as the Items and Totals files of the National Cancer Institute's ASA24."""

from collections.abc import Mapping
from pathlib import Path

from duckdb import DuckDBPyConnection

from platelog.analysis.spreadsheets import escape_relation
from platelog.schemas.nutrients import CONSTITUENTS, FOOD_GROUPS

_ITEMS_FILE_NAME = "Items.csv"
_TOTALS_FILE_NAME = "Totals.csv"
FILE_NAMES = (_ITEMS_FILE_NAME, _TOTALS_FILE_NAME)

# In the order of ASA24's columns.
_NUTRIENT_CODES = (
    "KCAL PROT TFAT CARB MOIS ALC CAFF THEO SUGR FIBE CALC IRON MAGN PHOS POTA SODI ZINC COPP SELE VC VB1 VB2 NIAC VB6 "
    "FOLA FA FF FDFE VB12 VARA RET BCAR ACAR CRYP LYCO LZ ATOC VK CHOLE SFAT S040 S060 S080 S100 S120 S140 S160 S180 "
    "MFAT M161 M181 M201 M221 PFAT P182 P183 P184 P204 P205 P225 P226 VITD CHOLN VITE_ADD B12_ADD"
)
_AMOUNT_CODES = [*_NUTRIENT_CODES.split(), *(group.asa24 for group in FOOD_GROUPS)]
_LOG_COLUMN_BY_CODE = {constituent.asa24: constituent.name for constituent in CONSTITUENTS}
_HAS_ALL_AMOUNTS_SQL = " + ".join(_LOG_COLUMN_BY_CODE[code] for code in _AMOUNT_CODES) + " is not null"
_DAY_START_SQL = "coalesce(day_start, local_date::timestamp)"
_FOOD_NUMBER_SQL = "row_number() over (partition by participant_id, local_date order by occasion_number, item_number)"

# Each of these maps ASA24's column names to SQL expressions.
_AMOUNT_COLUMNS = {code: f"round({_LOG_COLUMN_BY_CODE[code]}, 6)" for code in _AMOUNT_CODES}
_RECALL_COLUMNS = {
    "RecallRecId": "md5(participant_id || '/' || local_date)::uuid",
    "UserName": "participant_id",
    "UserID": "participant_id",
    "RecallNo": "recall_number",
    "RecallAttempt": "0",
    "RecallStatus": "if(valid, 2, 5)",
    "IntakeStartDateTime": f"strftime({_DAY_START_SQL}, '%m/%d/%Y %-H:%M')",
    "IntakeEndDateTime": f"strftime({_DAY_START_SQL} + interval '23:59:00', '%m/%d/%Y %-H:%M')",
    "ReportingDate": "strftime(local_date, '%m/%d/%Y')",
    "Lang": "null",
}
_ITEM_COLUMNS = {
    **_RECALL_COLUMNS,
    "Occ_No": "occasion_number",
    "Occ_Time": "strftime(local_start, '%m/%d/%Y %-H:%M')",
    "Occ_Name": "case when kind = 'drink' then 7 when kind = 'snack' then 6"
    " when hour(local_start) between 4 and 10 then 1 when hour(local_start) between 11 and 15 then 3 else 4 end",
    "EatWith": "null",
    "WatchTVuseComputer": "null",
    "Location": "null",
    "FoodNum": _FOOD_NUMBER_SQL,
    "FoodType": "1",
    "FoodSrce": "null",
    "CodeNum": _FOOD_NUMBER_SQL,
    "FoodCode": "food_code",
    "ModCode": "0",
    "HowMany": "null",
    "SubCode": "0",
    "PortionCode": "null",
    "FoodAmt": "round(grams, 6)",
    **_AMOUNT_COLUMNS,
    "FoodComp": f"if({_HAS_ALL_AMOUNTS_SQL}, 1, 2)",
    "Food_Description": "coalesce(food, 'Not measured')",
}
_FOOD_COUNT_SQL = "if(kcal is null, null, coalesce(food_count, 0))"
_TOTAL_COLUMNS = {
    **_RECALL_COLUMNS,
    "NumFoods": _FOOD_COUNT_SQL,
    "NumCodes": _FOOD_COUNT_SQL,
    "AmtUsual": "null",
    **_AMOUNT_COLUMNS,
    "DataComp": f"if(valid and {_HAS_ALL_AMOUNTS_SQL}, 1, 2)",
}

# Days are numbered before invalid ones are filtered out, so that `all_days` does not change a day's number.
_CREATE_VIEWS_SQL = """
    create temp view recalls as
    select *, row_number() over (partition by participant_id order by local_date) as recall_number from days;
    create temp view occasions as
    select participant_id, local_date, meal_id, kind, status, local_start,
        row_number() over (partition by participant_id, local_date order by started_at, meal_id) as occasion_number
    from meals where status <> 'seen_only'
"""


def write_asa24(connection: DuckDBPyConnection, output_directory: Path, all_days: bool) -> None:
    """Write `FILE_NAMES` to `output_directory`.

    With `all_days`, invalid days are included, and an unmeasured meal is an item without amounts.
    """
    connection.execute(_CREATE_VIEWS_SQL)
    items_sql = f"""
        select {_format_select_list(_ITEM_COLUMNS)}
        from occasions join (select participant_id, local_date, day_start, recall_number, valid from recalls)
            using (participant_id, local_date)
        left join (select *, split_part(item_id, '-', -1)::int as item_number from items)
            using (participant_id, local_date, meal_id)
        where {"item_id is not null or status = 'unmeasured'" if all_days else "valid and item_id is not null"}
        order by participant_id, local_date, occasion_number, item_number
    """
    totals_sql = f"""
        select {_format_select_list(_TOTAL_COLUMNS)}
        from recalls left join (select participant_id, local_date, count(*) as food_count from items group by all)
            using (participant_id, local_date)
        where {"true" if all_days else "valid"} order by participant_id, local_date
    """
    escape_relation(connection.sql(items_sql)).write_csv(str(output_directory / _ITEMS_FILE_NAME))
    escape_relation(connection.sql(totals_sql)).write_csv(str(output_directory / _TOTALS_FILE_NAME))


def _format_select_list(expressions: Mapping[str, str]) -> str:
    return ", ".join(f'{expression} as "{column_name}"' for column_name, expression in expressions.items())
