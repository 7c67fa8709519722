"""What the providers of records call their columns.

Names are plain, as ``plain_name`` makes them, and run from the most to the least telling. Those
that seem cut short are a Shapefile's, which keeps ten characters.
"""

from collections.abc import Hashable, Iterable

import pandas as pd

from xsdm.grid.points import plain_name


def _names(text: str) -> tuple[str, ...]:
    return tuple(plain_name(name) for name in text.split())


SCIENTIFIC_NAMES = _names("""
    species scientificName species_name taxon_species_name acceptedScientificName taxon taxon_name
    latin_name sci_name binomial especie espécie espèce espece nombre_cientifico nom_scientifique
    scientific verbatimScientificName
""")
SPECIES_LABELS = _names("""
    spid species_id species_code sp spp sp_name sp_code common_name vernacularName
""")
GENUS = _names("genus genericName")
EPITHET = _names("specificEpithet epithet")

DATES = _names("""
    year eventDate date observed_on observation_date date_year earliestDateCollected
    collection_date date_collected date_observed survey_date sampling_date obs_date obsDt
    time_observed_at datetime timestamp observed_o
""")
OTHER_TIMES = _names("month day day_of_year time time_bp")
"""They tell two visits to a site apart, but give no calendar year."""

UNCERTAINTY_M = _names("""
    coordinateUncertaintyInMeters coordinateUncertaintyInMetres coordUncertaintyM
    coordinate_uncertainty uncertainty_m uncertainty public_positional_accuracy
    positional_accuracy public_pos positional
""")
OBSCURED = _names("coordinates_obscured obscured")

PRESENCE = _names("""
    occurrenceStatus presence present presence_absence pres_abs detected species_observed
""")
PRESENCE_OR_MEASUREMENT = _names("pa occurrence occ detection observed occurren_1 occurren_2")
"""Also the names of predictors, such as ``pa`` for annual precipitation."""
ABSENCE = _names("absence absent")
STATUS = _names("status")
COUNTS = _names("individualCount organismQuantity observation_count howMany count abundance")

BASIS = _names("basisOfRecord basisOfRec")
ESTABLISHMENT = _names("establishmentMeans degreeOfEstablishment establishm")
CAPTIVE = _names("captive_cultivated captive isCultivated captive_cu")

# `class`, `type` and `species` are left out: people give those names to their responses too.
_DARWIN_CORE = _names("""
    id modified language license rightsHolder accessRights bibliographicCitation references
    institutionID collectionID datasetID institutionCode collectionCode datasetName
    ownerInstitutionCode basisOfRecord informationWithheld dataGeneralizations dynamicProperties
    occurrenceID catalogNumber recordNumber recordedBy recordedByID individualCount
    organismQuantity organismQuantityType sex lifeStage reproductiveCondition caste behavior
    vitality establishmentMeans degreeOfEstablishment pathway georeferenceVerificationStatus
    occurrenceStatus preparations disposition associatedMedia associatedOccurrences
    associatedReferences associatedSequences associatedTaxa otherCatalogNumbers occurrenceRemarks
    organismID organismName organismScope associatedOrganisms previousIdentifications
    organismRemarks materialEntityID materialEntityRemarks materialSampleID verbatimLabel
    eventID parentEventID eventType fieldNumber eventDate eventTime startDayOfYear endDayOfYear
    year month day verbatimEventDate habitat samplingProtocol sampleSizeValue sampleSizeUnit
    samplingEffort fieldNotes eventRemarks locationID higherGeographyID higherGeography continent
    waterBody islandGroup island country countryCode stateProvince county municipality locality
    verbatimLocality minimumElevationInMeters maximumElevationInMeters verbatimElevation
    verticalDatum minimumDepthInMeters maximumDepthInMeters verbatimDepth
    minimumDistanceAboveSurfaceInMeters maximumDistanceAboveSurfaceInMeters locationAccordingTo
    locationRemarks decimalLatitude decimalLongitude geodeticDatum coordinateUncertaintyInMeters
    coordinatePrecision pointRadiusSpatialFit verbatimCoordinates verbatimLatitude
    verbatimLongitude verbatimCoordinateSystem verbatimSRS footprintWKT footprintSRS
    footprintSpatialFit georeferencedBy georeferencedDate georeferenceProtocol georeferenceSources
    georeferenceRemarks identificationID verbatimIdentification identificationQualifier typeStatus
    identifiedBy identifiedByID dateIdentified identificationReferences
    identificationVerificationStatus identificationRemarks taxonID scientificNameID
    acceptedNameUsageID parentNameUsageID originalNameUsageID nameAccordingToID namePublishedInID
    taxonConceptID scientificName acceptedNameUsage parentNameUsage originalNameUsage
    nameAccordingTo namePublishedIn namePublishedInYear higherClassification kingdom phylum order
    superfamily family subfamily tribe subtribe genus genericName subgenus infragenericEpithet
    specificEpithet infraspecificEpithet cultivarEpithet taxonRank verbatimTaxonRank
    scientificNameAuthorship vernacularName nomenclaturalCode taxonomicStatus nomenclaturalStatus
    taxonRemarks
""")
_GBIF = _names("""
    gbifID key datasetKey publishingOrgKey installationKey hostingOrganizationKey publisher
    publishingCountry protocol crawlId lastInterpreted lastParsed lastCrawled elevation
    elevationAccuracy depth depthAccuracy distanceFromCentroidInMeters issue issues mediaType
    hasCoordinate hasGeospatialIssue hasGeospatialIssues taxonKey acceptedTaxonKey kingdomKey
    phylumKey classKey orderKey familyKey genusKey subgenusKey speciesKey acceptedScientificName
    verbatimScientificName verbatimScientificNameAuthorship typifiedName repatriated isSequenced
    isInCluster relativeOrganismQuantity projectId gbifRegion publishedByGbifRegion
    iucnRedListCategory level0Gid level0Name level1Gid level1Name level2Gid level2Name level3Gid
    level3Name hasCoordin hasGeospat repatriate isSequence
""")
_ALA = _names("""
    recordID dataResourceUid dataResourceName spatiallyValid geospatialKosher taxonomicKosher
    sensitive outlierLayerCount duplicateStatus hasUserAssertions assertions images
""")
_EBIRD = _names("""
    global_unique_identifier last_edited_date taxonomic_order category taxon_concept_id
    common_name subspecies_common_name subspecies_scientific_name exotic_code observation_count
    breeding_code breeding_category behavior_code age_sex state state_code county_code iba_code
    bcr_code usfws_code atlas_block locality_id locality_type latitude longitude observation_date
    time_observations_started observer_id observer_orcid_id sampling_event_identifier checklist_id
    observation_type protocol_type protocol_name protocol_code project_code project_names
    project_identifiers duration_minutes effort_distance_km effort_area_ha number_observers
    all_species_reported group_identifier has_media approved reviewed reason trip_comments
    checklist_comments species_comments species_observed speciesCode comName sciName locId locName
    obsDt howMany obsValid obsReviewed locationPrivate subId
""")
_OBIS = _names("""
    dataset_id node_id date_start date_mid date_end date_year originalScientificName aphiaID
    absence dropped flags marine brackish freshwater terrestrial bathymetry shoredistance sst sss
    redlist_category hab wrims
""")
_INATURALIST = _names("""
    uuid observed_on_string observed_on time_observed_at time_zone user_id user_login user_name
    created_at updated_at quality_grade url image_url sound_url tag_list description
    num_identification_agreements num_identification_disagreements captive_cultivated captive
    oauth_application_id place_guess positional_accuracy public_positional_accuracy
    private_place_guess private_latitude private_longitude private_positional_accuracy geoprivacy
    taxon_geoprivacy coordinates_obscured obscured positioning_method positioning_device
    species_guess iconic_taxon_name taxon_species_name out_of_range id_please mappable spam
    identifications_most_agree identifications_some_agree identifications_most_disagree
    identifications_count comments_count faves_count cached_votes_total site_id
    owners_identification_from_vision captive_cu coordinate num_identi
""")
_PROVIDER_FIELDS = frozenset(_DARWIN_CORE + _GBIF + _ALA + _EBIRD + _OBIS + _INATURALIST)


def is_provider_field(name: Hashable) -> bool:
    """Whether Darwin Core, GBIF, ALA, eBird, OBIS or iNaturalist has a field of this name."""
    return plain_name(name) in _PROVIDER_FIELDS


def columns_named(table: pd.DataFrame, names: Iterable[str]) -> list[pd.Series]:
    """The table's columns that have one of these plain names, in the order of the names."""
    plain = [plain_name(column) for column in table.columns]
    return [
        table.iloc[:, position]
        for name in names
        for position, found in enumerate(plain)
        if found == name
    ]
