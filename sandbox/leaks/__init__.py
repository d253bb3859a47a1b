"""Does anything visible give an answer away?"""
